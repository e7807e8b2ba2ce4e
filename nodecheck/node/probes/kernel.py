"""The kernel log of this boot."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from nodecheck.node.facts.kernel import TELLING, KernelLog
from nodecheck.node.probes import probe

if TYPE_CHECKING:
    from nodecheck.node.machine import Machine

_JOURNAL = ("journalctl", "--dmesg", "--quiet", "--no-pager", "--lines=20000", "--output=short-monotonic")
_STAMP = re.compile(r"\d+,\d+,(?P<microseconds>\d+),|\[ *(?P<seconds>\d+\.\d+)\]")  # of /dev/kmsg; of the journal


@probe
def kernel_log(machine: Machine) -> KernelLog:
    # Where dmesg is restricted, members of `adm` and `systemd-journal` may still read the journal.
    lines = machine.kernel_records() or (machine.output(*_JOURNAL, seconds=0.7) or "").splitlines()
    log = KernelLog(readable=bool(lines))
    now = machine.monotonic()
    for line in filter(TELLING.search, lines):
        stamp = _STAMP.match(line)
        if stamp:
            written = float(stamp["seconds"] or int(stamp["microseconds"]) / 1e6)
            log.add(line, age=max(0, round(now - written)))
    return log
