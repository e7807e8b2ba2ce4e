"""A site's own check: the scratch folder that its jobs write to is there, with room."""

from dataclasses import dataclass

from nodecheck import Findings, HostFact, Machine, check, fail, ok, probe


@dataclass
class Scratch(HostFact, key="example.scratch"):
    path: str
    free_gb: float | None  # None: it is not there


@probe
def read_scratch(machine: Machine) -> Scratch:
    path = machine.variable("SCRATCH") or "/scratch"
    space = machine.space(path)
    return Scratch(path, space.free / 1e9 if space else None)


@check("host.scratch", causes=["scratch-unusable"])
def scratch(scratch: Scratch, *, min_free_gb: float = 100.0) -> Findings:
    """The scratch folder is there, with room for a checkpoint."""
    if scratch.free_gb is None:
        yield fail("scratch-unusable", f"{scratch.path} is not there", subject=scratch.path, advice="sudo mount -a")
    elif scratch.free_gb < min_free_gb:
        message = f"{scratch.path} has {scratch.free_gb:.0f} GB free; a checkpoint needs {min_free_gb:.0f}"
        yield fail("scratch-unusable", message, subject=scratch.path, advice="Delete old checkpoints.")
    else:
        yield ok()
