"""Real PyTorch jobs to watch: `with running(python("--workers", 1)) as job:` once it takes steps."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil

TRAIN = Path(__file__).with_name("train.py")
# So that a busy machine does not starve the job. The kernel weighs whole sessions first, and each job has its own.
FAVOUR = 'echo -15 2>/dev/null >/proc/self/autogroup; exec nice -n -15 "$@"'
FIRST_IN_LINE = ["sh", "-c", FAVOUR, "sh"] if os.geteuid() == 0 else []


def python(*options):
    return [sys.executable, str(TRAIN), *map(str, options)]


def on_one_cpu(command):
    return ["taskset", "-c", str(min(os.sched_getaffinity(0))), *command]


def cpu_faults():
    """A job for each loader fault that needs no GPU. A sleep is its step, and two free workers keep up with that."""
    job = ("--sample-ms", 1, "--batch", 80, "--step-ms", 40, "--workers")
    return {
        "too-few-workers": python(*job, 1),
        "loading-in-main": python(*job, 0),
        "workers-starved": on_one_cpu(python(*job, 2)),
        "import-pins-cpu": ["env", "OMP_PROC_BIND=CLOSE", "OMP_PLACES=threads", *python(*job, 2)],
    }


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


def advised(command, findings):
    """The command with the findings' advice followed, and that change; None if no command line can follow it."""
    advice = "\n".join(finding["advice"] for finding in findings)
    if wider := re.search(r"taskset -c (\S+)", advice):
        return ["taskset", "-c", wider[1], *command[command.index(sys.executable) :]], wider[0]
    if names := re.search(r"unset ([A-Z_ ]*[A-Z])", advice):
        return [word for word in command if word.partition("=")[0] not in names[1].split()], names[0]
    if workers := re.search(r"num_workers=(\d+)", advice):
        return [*command, "--workers", workers[1]], workers[0]
    return None
