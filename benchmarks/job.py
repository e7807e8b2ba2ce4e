"""Real jobs: the verdict of `nodecheck job`, the speed before and after its advice, and its own cost.

    python -m benchmarks.job [--cpu] [FOLDER FOR THE JSON REPORTS]

It needs one CUDA GPU and about 16 cores, and takes two minutes; with --cpu, two idle cores and no GPU.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from statistics import median

import psutil
from tabulate import tabulate

from tests.jobs import FIRST_IN_LINE, advised, cpu_faults, on_one_cpu, python, rate, running, started

SECONDS = 3
MODEL = ("--device", "cuda", "--width", 4096, "--rows", 640)
COSTLY = (*MODEL, "--sample-ms", 3)


def gpu_jobs():
    return {
        "8 workers": python(*COSTLY, "--workers", 8),
        "1 worker": python(*COSTLY, "--workers", 1),
        "0 workers": python(*COSTLY, "--workers", 0),
        "8 workers on 1 core": on_one_cpu(python(*COSTLY, "--workers", 8)),
        "tiny model": python("--device", "cuda", "--workers", 8),
        "slow storage": python(*MODEL, "--fetch-ms", 3, "--workers", 2),
    }


def watch(*options):
    """The report, and the share of a core that all of nodecheck's processes use in the middle of the watch."""
    command = [sys.executable, "-m", "nodecheck", "job", "--seconds", str(SECONDS), "--format", "json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watcher:
        watcher.stderr.readline()  # it says when it begins
        time.sleep(0.5)
        family = [psutil.Process(watcher.pid), *psutil.Process(watcher.pid).children(recursive=True)]
        before, began = cpu_seconds(family), time.monotonic()
        time.sleep(SECONDS - 1)
        share = (cpu_seconds(family) - before) / (time.monotonic() - began)
        return json.loads(watcher.communicate()[0]), share


def cpu_seconds(processes):
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def problems(report):
    return [finding for finding in report["findings"] if finding["status"] not in ("pass", "skip")]


def row(name, speed, report, share):
    (job,) = (host["seen"]["job"] for host in report["facts"]["hosts"].values())
    busy = "/".join(f"{gpu[key]:.0%}" for gpu in job["gpus"][:1] for key in ("busy", "memory_busy", "power"))
    ranks = next(table for table in report["tables"] if "verdict" in table["columns"])
    verdict = ", ".join(finding["cause"] for finding in problems(report)) or ranks["rows"][0][-1]
    return [name, speed and f"{speed:.1f}", busy, verdict, f"{share:.1%}"]


def measured(command):
    with running([*FIRST_IN_LINE, *command], start_new_session=True) as job:
        rate(job)
        report, share = watch() if "cuda" in command else watch("--pid", str(job.pid))  # a plain process is no rank
        return median(rate(job) for _ in range(5)), report, share  # the lines that it printed meanwhile


def two_ranks():
    """Two NCCL ranks pose as two hosts on the one GPU. Then rank 1 is stopped, and only rank 0 is watched."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29517", "WORLD_SIZE": "2", "NCCL_SOCKET_IFNAME": "lo"}
    command = python(*MODEL, "--backend", "nccl", "--workers", 2)
    with ExitStack() as stack:
        envs = [{**os.environ, **shared, "RANK": str(rank), "NCCL_HOSTID": f"host{rank}"} for rank in range(2)]
        first, second = (stack.enter_context(started(command, env=env)) for env in envs)
        yield "2 ranks on 1 GPU", rate(first), *watch()
        psutil.Process(second.pid).suspend()
        time.sleep(1.5)
        yield "its peer is stopped", None, *watch("--pid", str(first.pid))


def runs(jobs):
    for name, command in jobs.items():
        speed, report, share = measured(command)
        yield name, speed, report, share
        if better := advised(command, problems(report)):
            yield f"{name}, then {better[1]}", *measured(better[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("folder", nargs="?", help="for the JSON reports")
    options = parser.parse_args()
    rows = []
    for name, speed, report, share in runs(cpu_faults()) if options.cpu else chain(runs(gpu_jobs()), two_ranks()):
        if options.folder:
            Path(options.folder, re.sub(r"\W+", "-", name) + ".json").write_text(json.dumps(report))
        rows.append(row(name, speed, report, share))
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    print(tabulate(rows, ["Job", "Steps/s", "GPU busy/memory/power", "Verdict", "Watcher's CPU"], "github"))


if __name__ == "__main__":
    main()
