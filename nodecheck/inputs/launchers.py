"""The command line that starts a job: its launchers, their options, and the variables that they pass on."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodecheck.inputs.shell import UNKNOWN, Word, is_assignment

Option = tuple[str, str | None, int]  # long name, value (None where only the shell knows it), line

_MPI = ("mpirun", "mpiexec", "orterun")
_LAUNCHERS = ("srun", *_MPI, "torchrun", "deepspeed", "accelerate", "horovodrun")
_CONTAINERS = ("docker", "podman", "apptainer", "singularity", "enroot")
_WRAPPERS = ("env", "exec", "eval", "time", "nohup", "timeout", "numactl", "taskset", "sudo", "conda", "uv", "nsys")
_SHELLS = ("bash", "sh", "zsh")
_CHORES = ("hostname", "mkdir", "echo", "true", "rm", "cp", "nvidia-smi", "nodecheck", "ibstat", "printenv")
_PROGRAM = re.compile(r"python[\d.]*|.*\.(py|sh)|\w+_perf(_mpi)?")

_SHORT = {"-N": "--nodes", "-n": "--ntasks", "-c": "--cpus-per-task", "-np": "--ntasks", "-bind-to": "--bind-to"}
_KEPT = (
    *_SHORT.values(),
    *("--ntasks-per-node", "--gpus-per-task", "--gpus-per-node", "--gpu-bind", "--gres-flags", "--cpus-per-gpu"),
    *("--cpu-bind", "--map-by", "--nproc-per-node", "--nnodes", "--node-rank", "--rdzv-backend"),
)
_SWITCHES = ("--exclusive",)


class JobCommand(NamedTuple):
    rank: int  # how surely this is the job: 2 under a launcher, 1 for a bare program
    programs: list[str]  # its launchers, outermost first
    options: list[Option]
    assignments: list[Word]
    unsets: list[Word]
    script: Word | None  # of `bash -c`

    def inside(self, outer: "JobCommand") -> "JobCommand":
        return self._replace(
            rank=max(self.rank, outer.rank),
            programs=list(dict.fromkeys(outer.programs + self.programs)),
            options=outer.options + self.options,
        )


def job_command(words: Sequence[Word]) -> JobCommand | None:
    """What a command starts, if that could be a job."""
    names = [word.text.rpartition("/")[2] for word in words]
    start = next((place for place, word in enumerate(words) if not is_assignment(word.text)), None)
    if start is None or any(name in _CHORES for name in names[start:] if name != "true"):
        return None
    first = words[start].text
    known = (*_LAUNCHERS, *_CONTAINERS, *_WRAPPERS, *_SHELLS)
    if not (names[start] in known or _PROGRAM.fullmatch(names[start]) or first.startswith(("./", UNKNOWN))):
        return None
    # What follows the program is its own arguments.
    end = next((at for at in range(start, len(words)) if names[at].endswith((".py", ".sh", "_perf"))), len(words))
    names = ["torchrun" if name in ("torch.distributed.run", "torch.distributed.launch") else name for name in names]
    programs = ["mpirun" if name in _MPI else name for name in names[start:end] if name in _LAUNCHERS]
    script = next(
        (
            words[at + 1]
            for at in range(start + 1, min(end, len(words) - 1))
            if re.fullmatch(r"-[a-z]*c", names[at]) and any(name in _SHELLS for name in names[max(at - 2, 0) : at])
        ),
        words[start + 1] if first == "eval" and len(words) == start + 2 else None,
    )
    head = [word for word in words[start:end] if word is not script]
    assignments, unsets = _passed_on(head)
    rank = 2 if programs or (script and any(name in script.text for name in _LAUNCHERS)) else 1
    return JobCommand(rank, programs, list(_options(head)), [*words[:start], *assignments], unsets, script)


def sbatch_options(text: str) -> list[Option]:
    return [option for words in _directives(text) for option in _options(words)]


def sbatch_exports(text: str) -> list[Word]:
    return [word for words in _directives(text) for word in _passed_on(words)[0]]


def _directives(text: str) -> Iterator[list[Word]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip().startswith("#SBATCH"):
            yield [Word(re.sub("[\"']", "", word), number) for word in line.split("#")[1].split()[1:]]


def _options(words: Sequence[Word]) -> Iterator[Option]:
    for word, following in zip(words, [*words[1:], Word("", 0)], strict=False):
        name, equals, value = word.text.partition("=")
        if short := re.fullmatch(r"(-[Nnc])(\d+)", name):
            name, equals, value = short[1], "=", short[2]
        name = _SHORT.get(name, name.replace("_", "-"))
        value = value if equals else following.text
        if name in _KEPT or name in _SWITCHES:
            yield name, "" if name in _SWITCHES else None if UNKNOWN in value else value, word.line


def _passed_on(words: Sequence[Word]) -> tuple[list[Word], list[Word]]:
    """`-x A=1`, `-e A=1`, `env A=1`, `--env=A=1`, `-genv A 1`, `--export=ALL,A=1,B=2`; and `env -u A`."""
    assignments, unsets = [], []
    padded = [Word("", 0), Word("", 0), *words]
    for earlier, before, word in zip(padded, padded[1:], words, strict=False):
        if word.text.startswith("--export=") or before.text == "--export":
            # A comma that no variable's name follows is part of a value, such as a list of adapters.
            items = re.split(r",(?=[A-Z_][A-Z0-9_]*(?:=|,|$))", word.text.removeprefix("--export="))
            assignments += [Word(item, word.line) for item in items]
        elif earlier.text in ("-genv", "-env") and before.text.isidentifier():
            assignments.append(Word(f"{before.text}={word.text}", word.line))
        elif before.text in ("-u", "--unset") and any(other.text == "env" for other in words[:3]):
            unsets.append(word)
        else:
            assignments.append(Word(word.text.removeprefix("--env="), word.line))
    return [word for word in assignments if is_assignment(word.text)], unsets
