"""Makes one report of what the checks say."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from msgspec.structs import replace

from nodecheck import __version__
from nodecheck.case import UNNAMED, Case
from nodecheck.catalogue import Catalogue
from nodecheck.checking import HOSTS, HOSTS_AND_A_PEER
from nodecheck.echoes import without_echoes
from nodecheck.heap import collector_paused
from nodecheck.model import SEVERITY, Finding, Measurement, Note, Report, Table, worst
from nodecheck.runner import run_checks
from nodecheck.waivers import Waiver, waive
from nodecheck.words import fold

MAX_EVIDENCE = 12


@collector_paused()
def judge(
    case: Case,
    catalogue: Catalogue,
    thresholds: Mapping[str, Mapping[str, Any]] | None = None,
    waivers: Sequence[Waiver] = (),
) -> Report:
    said = run_checks(catalogue.checks, case, thresholds or {})
    findings = [*catalogue.broken_plugins, *(item for item in said if isinstance(item, Finding))]
    findings = _fold(waive(without_echoes(findings, catalogue.checks), waivers))
    _name_hosts_in_advice(findings)
    report = new_report(case.hosts, findings)
    report.measurements = [replace(item, hosts=_named(item.hosts)) for item in said if isinstance(item, Measurement)]
    report.context = list(case.context)
    report.notes = list(dict.fromkeys(item.text for item in said if isinstance(item, Note)))
    report.tables = [item for item in said if isinstance(item, Table)]
    return report


def new_report(hosts: Iterable[str], findings: Sequence[Finding]) -> Report:
    return Report(
        status=worst(found.status for found in findings if not found.waived),
        hosts=_named(hosts),
        findings=sorted(findings, key=lambda found: (found.waived, -SEVERITY[found.status])),
        version=__version__,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
    )


def _named(hosts: Iterable[str]) -> list[str]:
    return [host for host in dict.fromkeys(hosts) if host != UNNAMED]


def _fold(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for all the hosts that it is equal on."""
    groups: dict[tuple[Any, ...], list[Finding]] = defaultdict(list)
    for found in findings:
        text = (found.subject, found.message, found.impact, found.advice, found.waiver)
        groups[found.check, found.status, found.cause, text].append(found)
    return [_merge(group) for group in groups.values()]


def _merge(group: list[Finding]) -> Finding:
    first = group[0]
    hosts = _named(host for found in group for host in found.hosts)
    involved = _named(host for found in group for host in found.involved)
    evidence = first.evidence
    if any(found.evidence != evidence for found in group):
        label = len(hosts) > 1
        evidence = [
            f"{fold(found.hosts)}: {line}" if label and found.hosts else line
            for found in group[: MAX_EVIDENCE + 1]
            for line in found.evidence
        ]
    evidence = list(dict.fromkeys(evidence))[:MAX_EVIDENCE]
    related = list(dict.fromkeys(line for found in group for line in found.related))[:MAX_EVIDENCE]
    return replace(first, hosts=hosts, involved=involved, evidence=evidence, related=related)


def _name_hosts_in_advice(findings: list[Finding]) -> None:
    peers = {found.check: found.hosts[:1] for found in findings if found.status == "pass"}
    for found in findings:
        for mark, peer in ((HOSTS, []), (HOSTS_AND_A_PEER, peers.get(found.check, []))):
            if found.advice and mark in found.advice:
                hosts = fold([*(found.hosts or found.involved), *peer])
                found.advice = found.advice.replace(mark, shlex.quote(hosts or "HOST"))
