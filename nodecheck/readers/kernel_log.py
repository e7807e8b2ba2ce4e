"""Kernel logs (dmesg in any style, the journal, syslog, /dev/kmsg) and Fabric Manager's log."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from nodecheck.node.facts import Fact
from nodecheck.node.facts.gpu import Gpus
from nodecheck.node.facts.kernel import KernelLog
from nodecheck.node.facts.system import System
from nodecheck.readers.format import Line, Reading, reads
from nodecheck.words import count

_CLOCK = r"\d\d:\d\d:\d\d"
_ISO = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}[\d.,:+Z-]{{0,16}}"
_SECONDS = r"\[ {0,9}\+?\d{1,9}\.\d{6}\]"
_SYSLOG = re.compile(
    rf"\s*(?:\S{{1,200}}:)?(?:[A-Z][a-z]{{2}} +\d\d? {_CLOCK}[\d.]{{0,7}}|{_ISO}|{_SECONDS}) "
    r"(?P<host>[A-Za-z0-9][\w.-]{0,80}) (?:kernel|(?:nv-)?fabricmanager(?:\[\d{1,9}\])?): "
)
_STAMP = re.compile(
    rf"\s*(?:(?:<\d>)?{_SECONDS}"  # dmesg
    rf"|\[[A-Z][a-z]{{2}} [A-Z][a-z]{{2}} +\d\d? {_CLOCK} \d{{4}}\] (?!\[)"  # dmesg -T
    r"|\[[A-Z][a-z]{2} ?\d\d? \d\d:\d\d\]"  # dmesg -H
    rf"|\d{{4}}-\d\d-\d\dT{_CLOCK},\d{{6}}[+-]"  # dmesg --time-format iso
    r"|kern *:[a-z]{3,6} *: "  # dmesg --decode
    r"|\d{1,3},\d{1,12},\d{1,16},[-c+][^;]{0,40};"  # /dev/kmsg
    r"|kernel: |NVRM: )"
)
_MANAGER = re.compile(rf"\s*\[[A-Z][a-z]{{2}} \d\d \d{{4}} {_CLOCK}\] \[[A-Z]{{4,7}}\] \[tid ")
_DRIVER = re.compile(r"NVRM: loading NVIDIA UNIX (?P<open>Open )?.{0,40}? (?P<version>\d{3}\.[\d.]{2,10}) ")
_MISMATCH = re.compile(r"interface version (\d[\d.]{2,12}) don.t match with driver version (\d{3}(?:\.\d{1,3}){1,2})")
_GUEST = re.compile(r"Hypervisor detected: |Booting paravirtualized kernel on (?!bare)")

_TRIGGERS = [
    *("NVRM: ", "SXid ", "NVSwitch ", "PCIe Bus Error", "IO_PAGE_FAULT", "DMAR: ", "_core ", "nvidia-peermem"),
    *("kernel: ", "Linux version ", ":info ", ":warn ", ",-;", "] pci ", "] pcieport ", "] nvidia", "] audit: "),
    *("] IPv", "] usb ", "] EXT", "] systemd[", "] docker", "] [tid ", "match with driver version"),
]


@reads("kernel logs (dmesg, journal, syslog) and Fabric Manager's log", triggers=_TRIGGERS)
def kernel_log(lines: Sequence[Line]) -> Iterator[Reading]:
    by_host: dict[str | None, list[Line]] = defaultdict(list)
    for line in lines:
        syslog = _SYSLOG.match(line.text)
        by_host[syslog["host"] if syslog and syslog["host"] != "localhost" else None].append(line)
    for host, own in by_host.items():
        yield from _kernel(own, host)
        yield from _version_mismatch(own, host)


def _kernel(lines: Sequence[Line], host: str | None) -> Iterator[Reading]:
    log = KernelLog()
    own = [line for line in lines if log.add(line.text, at=line.at) or _is_stamped(line.text)]
    if not own:
        return
    log.at = own[0].at
    facts: list[Fact] = [log]
    events = sum(event.count for event in log.events)
    source = "Fabric Manager" if _MANAGER.match(own[0].text) else "the kernel"
    understood = f"{count(len(own), 'line')} from {source}, {count(events, 'event')} of GPUs, NICs or PCIe"
    if loads := [(line, match) for line in own if (match := _DRIVER.search(line.text))]:
        line, load = loads[-1]
        facts.append(Gpus(driver=load["version"], open_module=bool(load["open"]), at=line.at))
        understood += f", driver {load['version']}"
    if any(_GUEST.search(line.text) for line in own):
        facts.append(System(guest=True))
    yield Reading(facts, understood, own[0], host)


def _is_stamped(text: str) -> bool:
    return bool(_STAMP.match(text) or _SYSLOG.match(text) or _MANAGER.match(text))


def _version_mismatch(lines: Sequence[Line], host: str | None) -> Iterator[Reading]:
    for line in reversed(lines):
        if mismatch := _MISMATCH.search(line.text):
            gpus = Gpus(driver=mismatch[2], fabric_manager=False, fabric_manager_version=mismatch[1], at=line.at)
            yield Reading([gpus], f"Fabric Manager {mismatch[1]} refuses driver {mismatch[2]}", line, host)
            return
