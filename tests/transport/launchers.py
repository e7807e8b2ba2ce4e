"""Running the commands of docs/launchers.md as they stand there."""

import os
import re
import sys
from pathlib import Path

from tests.cluster import Run
from tests.cluster.machine import PATH

ROOT = Path(__file__).parents[2]
ACTIVATED = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{PATH}"}


def documented(start):
    """The one example that starts so."""
    examples = re.findall(r"```sh\n(.*?)\n```", (ROOT / "docs/launchers.md").read_text(), re.DOTALL)
    (example,) = [example for example in examples if example.startswith(start)]
    return example


def start(machine, command, **env):
    """Start a command line that ends in nodecheck's options, asking for JSON."""
    return machine.popen(f"{command} --format json", env=ACTIVATED | {key: str(value) for key, value in env.items()})


def finish(process):
    stdout, stderr = process.communicate(timeout=180)
    return Run(process.returncode, stdout, stderr)


def all_reduce_hosts(run):
    return {tuple(m["hosts"]) for m in run.report["measurements"] if m["name"] == "all_reduce" and m["value"] > 0}
