"""The runner: gives each check its facts, and makes one report of what the checks say."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from msgspec.structs import replace

from nodecheck import __version__
from nodecheck.case import UNNAMED, Case, Facts, Unseen
from nodecheck.catalogue import Catalogue
from nodecheck.checking import HOSTS, Check, Findings, Need, finding, skip, unknown
from nodecheck.echoes import without_echoes
from nodecheck.model import SEVERITY, Finding, Measurement, Note, Report, Table, worst
from nodecheck.waivers import Waiver, waive
from nodecheck.words import fold

MAX_EVIDENCE = 12


def judge(
    case: Case,
    catalogue: Catalogue,
    thresholds: Mapping[str, Mapping[str, Any]] | None = None,
    waivers: Sequence[Waiver] = (),
) -> Report:
    said = [item for check in catalogue.checks for item in _run(check, case, (thresholds or {}).get(check.name, {}))]
    findings = [*catalogue.broken_plugins, *(item for item in said if isinstance(item, Finding))]
    report = new_report(case.hosts, _fold(waive(without_echoes(findings, catalogue.checks), waivers)))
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


def _run(check: Check, case: Case, thresholds: Mapping[str, Any]) -> Findings:
    shared = {need: _supply(need, case) for need in check.needs if not need.of_one_host}
    required = [need for need in check.needs if not need.optional]
    if len(shared) < len(check.needs):
        for host, facts in case.hosts.items():
            arguments = [shared[need] if need in shared else facts.seen.get(need.kind.key) for need in check.needs]
            sources = [(facts if need.of_one_host else case.cluster, need) for need in check.needs]
            yield from _call(check, arguments, thresholds, sources, [host], blame=True)
        return
    of_hosts = [need for need in required if need.of_all_hosts]
    judged = []
    for host, facts in case.hosts.items():
        if unseen := _first_unseen((facts, need) for need in of_hosts):
            yield _report_unseen(check, unseen, [host])
        elif facts.seen and all(need.kind.key in facts.seen for need in of_hosts):
            judged.append(host)
    sources = [(case.cluster, need) for need in check.needs if not need.of_all_hosts]
    if judged or not of_hosts:
        yield from _call(check, [shared[need] for need in check.needs], thresholds, sources, judged, blame=False)


def _supply(need: Need, case: Case) -> Any:
    if not need.of_all_hosts:
        return case.cluster.seen.get(need.kind.key)
    if need.optional:
        return {host: facts.get(need.kind) for host, facts in case.hosts.items()}
    return case.by_host(need.kind)


def _first_unseen(sources: Iterable[tuple[Facts, Need]]) -> Unseen | None:
    reasons = [facts.unseen[need.kind.key] for facts, need in sources if need.kind.key in facts.unseen]
    return min(reasons, key=lambda why: SEVERITY[why.status], default=None)  # what does not apply is not unknown


def _report_unseen(check: Check, why: Unseen, hosts: list[str]) -> Finding:
    return replace(finding(why.status, why.cause, why.reason, advice=why.advice, hosts=hosts), check=check.name)


def _call(
    check: Check,
    arguments: list[Any],
    thresholds: Mapping[str, Any],
    sources: list[tuple[Facts, Need]],
    hosts: list[str],
    blame: bool,
) -> Findings:
    """One call of a check about `hosts`. With `blame`, a problem that names no host is theirs."""
    required = [(facts, need) for facts, need in sources if not need.optional]
    if missing := [(facts, need) for facts, need in required if need.kind.key not in facts.seen]:
        if all(need.kind.key in facts.unseen for facts, need in missing) and (unseen := _first_unseen(missing)):
            yield _report_unseen(check, unseen, hosts if blame or unseen.status == "skip" else [])
        return
    said: list[Any] = []
    try:
        said.extend(check.function(*arguments, **thresholds))
        if not all(isinstance(item, Finding | Measurement | Note | Table) for item in said):
            raise TypeError("it yielded something that is no finding")
    except Exception as error:  # one broken check must not cost the others
        said = [item for item in said if isinstance(item, Finding) and item.is_problem]
        said.append(
            unknown(
                "check-failed",
                f"the check {check.name} crashed: {type(error).__name__}: {error}",
                advice=f"Report it with the JSON report; until then, leave it out with --skip {check.name}",
            )
        )
    yield from (item for item in said if not isinstance(item, Finding))
    for found in _verdicts([item for item in said if isinstance(item, Finding)], hosts, blame):
        found.check = check.name
        found.message = found.message or check.title
        if found.is_problem and not found.evidence:
            found.evidence = [facts.origins[need.kind.key] for facts, need in sources if need.kind.key in facts.origins]
        yield found


def _verdicts(findings: list[Finding], hosts: list[str], blame: bool) -> Iterator[Finding]:
    """The problems; then passes for hosts that have none; then skips for hosts of which nothing else was said."""
    settled: set[str] = set()
    for rank in (("fail", "unknown", "warn"), ("pass",), ("skip",)):
        group = [found for found in findings or [skip("nothing to judge")] if found.status in rank]
        named: set[str] = set()
        for found in group:
            if found.is_problem:
                found.hosts = found.hosts or (list(hosts) if blame and not found.involved else [])
                named.update(found.hosts + found.involved or hosts or [UNNAMED])
                yield found
            elif left := [host for host in found.hosts or hosts or [UNNAMED] if host not in settled]:
                named.update(left)
                found.hosts = left
                yield found
        settled |= named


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
    advice = first.advice
    if advice and HOSTS in advice:
        advice = advice.replace(HOSTS, shlex.quote(fold(hosts or involved) or "HOST"))
    evidence = list(dict.fromkeys(evidence))[:MAX_EVIDENCE]
    return replace(first, hosts=hosts, involved=involved, advice=advice, evidence=evidence)
