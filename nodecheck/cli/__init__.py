"""The command line. Its modules import the rest of nodecheck only inside a command, so that --help is quick."""

from typing import Any

import click

from nodecheck import __version__
from nodecheck.cli.diagnose import diagnose, diff
from nodecheck.cli.job import job
from nodecheck.cli.manual import completion, explain, list_checks
from nodecheck.cli.run import run
from nodecheck.cli.scaling import scaling
from nodecheck.errors import InputError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            from nodecheck.words import printable

            click.echo(f"nodecheck: {printable(str(error), lines=True)}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            click.echo("nodecheck: interrupted before anything was checked", err=True)
            ctx.exit(3)


@click.group(
    cls=_Commands,
    commands=[run, diagnose, job, scaling, diff, explain, list_checks, completion],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="nodecheck", message="%(prog)s %(version)s")
def main() -> None:
    """Find the host that slows a GPU training job, why, and how to fix it.

    \b
    Example:
      nodecheck run --hosts hosts.txt && sbatch job.sh

    Exit status: 0 nothing failed, 1 something failed, 2 bad usage or input, 3 something could not be checked.
    """
