"""Standard runs on four healthy namespace hosts: how many pass, and how long they take.

    sudo .venv/bin/python -m benchmarks.healthy_runs [--runs 20] [--mbit 400]

On a machine with a GPU the hosts share it and use NCCL; otherwise they use gloo. `--mbit 0` leaves the links unshaped.
"""

import argparse
import time
from statistics import median

from tests.cluster import Cluster


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--mbit", type=float, default=400)
    options = parser.parse_args()
    passed, times = 0, []
    with Cluster(4, mbit=options.mbit or None) as cluster:
        for _ in range(options.runs):
            started = time.monotonic()
            run = cluster.check()
            times.append(time.monotonic() - started)
            passed += run.report["status"] == "pass"
            figures = [found for found in run.report["measurements"] if found["name"] == "all_reduce"]
            pairs = sorted(found["value"] for found in figures if found["scope"] == "pair") or [0]
            whole = [f"{found['value']:.4f}, {found['transport']}" for found in figures if found["scope"] == "cluster"]
            line = f"{len(pairs)} pairs {pairs[0]:.4f} to {pairs[-1]:.4f} GB/s; all {''.join(whole)}"
            print(f"{run.report['status']} {times[-1]:5.1f} s  {line}", *sorted(run.problems), flush=True)
    print(f"{passed} of {options.runs} passed; median {median(times):.1f} s, most {max(times):.1f} s")


if __name__ == "__main__":
    main()
