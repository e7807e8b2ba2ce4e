"""Real PyTorch jobs to watch: `with running(python("--workers", 1)) as job:` once it takes steps."""

import contextlib
import subprocess
import sys
from pathlib import Path

import psutil

TRAIN = Path(__file__).with_name("train.py")


def python(*options):
    return [sys.executable, str(TRAIN), *map(str, options)]


def torchrun(launch, *options):
    return [sys.executable, "-m", "torch.distributed.run", *map(str, launch), *python(*options)[1:]]


def rate(job):
    """Its steps a second over the next half second or so that it reports."""
    line = job.stdout.readline()
    assert line, f"the job ended with status {job.wait()}"
    return float(line)


@contextlib.contextmanager
def started(command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as job:
        try:
            yield job
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()


@contextlib.contextmanager
def running(command, **options):
    with started(command, **options) as job:
        rate(job)
        yield job
