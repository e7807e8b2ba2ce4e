"""`nodecheck --help` beside `python -c pass`, in turns: `python -m benchmarks.startup [PYTHON]`.

Give the interpreter of an ordinary install: an editable one slows the start of every Python, which flatters the ratio.
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

RUNS = 100


def milliseconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return 1000 * (time.perf_counter() - started)


if __name__ == "__main__":
    python = Path(sys.argv[1] if sys.argv[1:] else sys.executable)
    commands = [str(python), "-c", "pass"], [str(python.with_name("nodecheck")), "--help"]
    bare, ours = map(median, zip(*([milliseconds(command) for command in commands] for _ in range(RUNS)), strict=True))
    print(f"python -c pass {bare:.1f} ms, nodecheck --help {ours:.1f} ms: {ours / bare:.1f} times")
