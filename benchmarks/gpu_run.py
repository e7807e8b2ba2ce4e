"""A standard run on this machine beside a bare `import torch`, in turns: `python -m benchmarks.gpu_run [RUNS]`."""

import subprocess
import sys
import time
from statistics import median

COMMANDS = {
    "import torch": [sys.executable, "-c", "import os, torch; os._exit(0)"],  # without its slow teardown
    "nodecheck run": [sys.executable, "-m", "nodecheck", "run"],
}


def main(runs=3):
    times = {name: [] for name in COMMANDS}
    for _ in range(runs):
        for name, command in COMMANDS.items():
            started = time.monotonic()
            subprocess.run(command, check=True, capture_output=True)
            times[name].append(time.monotonic() - started)
    for name, seconds in times.items():
        print(f"{name:14} median {median(seconds):.1f} s of", *(f"{each:.1f}" for each in seconds))
    print(f"difference     {median(times['nodecheck run']) - median(times['import torch']):.1f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
