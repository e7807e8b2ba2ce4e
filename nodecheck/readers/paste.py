"""Several files as one case."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from nodecheck.case import UNNAMED, Case, Facts
from nodecheck.catalogue import modules_of
from nodecheck.errors import InputError
from nodecheck.node.facts import Fact, HostFact
from nodecheck.node.facts.collective import Collectives
from nodecheck.node.facts.nccl_log import NcclLog
from nodecheck.node.facts.settings import Settings
from nodecheck.readers import nccl_log
from nodecheck.readers.dirt import by_host, real_host
from nodecheck.readers.format import Format, Reading
from nodecheck.readers.job_errors import ErrorReader
from nodecheck.readers.merge import contradict, merge
from nodecheck.readers.nccl_info import InfoReader
from nodecheck.readers.owners import Piece, name_hosts, short_name
from nodecheck.readers.scan import Scan
from nodecheck.readers.stream import Stream
from nodecheck.words import count, fold, listed

_MOST_CONTEXT = 12  # lines


@cache
def formats() -> list[Format]:
    modules = modules_of("nodecheck.readers")
    found = {each.name: each for module in modules for each in vars(module).values() if isinstance(each, Format)}
    return list(found.values())


class Paste:
    def __init__(self) -> None:
        self._info = InfoReader()
        self._errors = ErrorReader(self._info)
        self._scans: list[tuple[Stream, Scan]] = []

    def read(self, path: str) -> None:
        stream = Stream(path)
        scan = Scan(stream.name, formats(), self._info, self._errors)
        scan.read(stream)
        self._scans.append((stream, scan))

    def fill(self, case: Case) -> None:
        logs, job = self._info.facts(), self._errors.facts()
        pieces = [Piece([log, settings], "log", "", host) for host, (log, settings) in logs.items()]
        is_log = bool(logs) or nccl_log.is_of_a_job(job)
        log_files = [scan.file for _, scan in self._scans if scan.is_log and is_log]
        said = [f"{_files(log_files)}: {nccl_log.understood({h: log for h, (log, _) in logs.items()}, job)}"] * is_log
        read, unread = set(log_files), []
        for stream, scan in self._scans:
            understood: dict[tuple[str, str], list[str]] = {}
            for kind, hosts, reading in _readings(scan, set(logs)):
                understood.setdefault((_words(kind, reading, scan), "" if any(hosts) else reading.start.at), []).extend(
                    hosts
                )
                pieces += _add(case, kind, hosts, reading)
                read.add(scan.file)
            said += [f"{at or f'{scan.file} ({fold(hosts)})'}: {words}" for (words, at), hosts in understood.items()]
            if scan.file not in read:
                unread.append(scan.file)
            said += [f"{scan.file}: read only in part: {loss}" for loss in stream.losses if scan.file in read]
        if not read:
            raise InputError(self._refusal())
        if len(said) > _MOST_CONTEXT:
            whole = [line for line in said if "only in part" not in line][_MOST_CONTEXT - 1 :]
            said = [line for line in said if line not in set(whole)] + [f"and {len(whole):,} more"] * bool(whole)
        case.context += said + [f"{_files(unread)}: left out, nothing there that nodecheck can read"] * bool(unread)
        runs = (case.cluster.get(Collectives) or Collectives()).runs
        others = [*(host for run in runs for host in run.hosts), *(error.host or "" for error in job.errors)]
        _give_to_hosts(case, pieces, [*others, *job.host_of_rank.values()])
        if is_log:
            job.host_of_rank = {rank: short_name(host, case.hosts) for rank, host in job.host_of_rank.items()}
            job.errors = [replace(e, host=e.host and short_name(e.host, case.hosts)) for e in job.errors]
            case.cluster.add(job)

    def _refusal(self) -> str:
        stream, scan = self._scans[0]
        if len(self._scans) == 1 and scan.is_empty:
            return f"{scan.file} is empty"
        why = f" ({listed(stream.losses)})" if stream.losses else ""
        kinds = "".join(
            f"\n  {name}" for name in sorted([nccl_log.NAME, *(each.name for each in formats())], key=str.lower)
        )
        files = _files([scan.file for _, scan in self._scans])
        return f"found nothing to judge in {files}{why}. nodecheck reads:{kinds}\n  its own JSON reports"


def _readings(scan: Scan, known: set[str]) -> Iterator[tuple[Format, tuple[str, ...], Reading]]:
    if not scan.triggered:
        return
    for hosts, lines in by_host(scan.lines(), known).items():
        text = "\n".join(line.text for line in lines)
        for kind in formats():
            if kind.name in scan.triggered and any(trigger in text for trigger in kind.triggers):
                for reading in kind.read(lines):
                    yield kind, tuple(map(real_host, (reading.host,) if reading.host else hosts)), reading


def _words(kind: Format, reading: Reading, scan: Scan) -> str:
    gaps = [reading.partly, "more lines than can be kept" if kind.name in scan.starved else None]
    return reading.understood + (f" (read only in part: {', '.join(filter(None, gaps))})" if any(gaps) else "")


def _add(case: Case, kind: Format, hosts: tuple[str, ...], reading: Reading) -> list[Piece]:
    """Facts of the cluster go into the case; those of hosts wait until all names are known."""
    for fact in reading.facts:
        if isinstance(fact, Collectives) and (known := case.cluster.get(Collectives)):
            known.runs += fact.runs
        elif not isinstance(fact, HostFact):
            _merge_into(case.cluster, fact, reading.start.at)
    facts: list[Fact] = [fact for fact in reading.facts if isinstance(fact, HostFact)]
    return [Piece(facts, kind.name, reading.start.file, host, reading.start.at) for host in hosts if facts]


def _give_to_hosts(case: Case, pieces: list[Piece], others: list[str]) -> None:
    name_hosts(pieces, others)
    for piece in pieces:
        if piece.host:
            _take(case.host(piece.host), piece)
    for host in filter(None, others):
        case.host(short_name(host, {*case.hosts, *others}))
    named = list(case.hosts)
    nameless = [piece for piece in pieces if not piece.host]
    for piece in (piece for piece in nameless if not piece.of_the_job):
        choices = [*(named if len(named) == 1 else ()), UNNAMED, piece.at or piece.file]
        _take(case.host(next((host for host in choices if _fits(case, host, piece)), choices[-1])), piece)
    if named and UNNAMED in case.hosts and (settings := case.hosts[named[0]].get(Settings)):
        if all(case.hosts[host].get(NcclLog) for host in named):  # the hardware is of one of the hosts that logged
            _merge_into(case.hosts[UNNAMED], _common(settings, case.by_host(Settings)), None)
    for piece in (piece for piece in nameless if piece.of_the_job):
        for host in list(case.hosts) or [UNNAMED]:
            _take(case.host(host), piece)


def _common(settings: Settings, all_settings: dict[str, Settings]) -> Settings:
    others = [each for host, each in all_settings.items() if host]
    shared = [one for one in settings.variables if all(each.value(one.name) == one.value for each in others)]
    return Settings(shared, partial=True)


def _fits(case: Case, host: str, piece: Piece) -> bool:
    seen = case.hosts[host].seen if host in case.hosts else {}
    return not any(fact.key in seen and contradict(seen[fact.key], fact) for fact in piece.facts)


def _take(facts: Facts, piece: Piece) -> None:
    for fact in piece.facts:
        if fact != Settings(partial=True):
            _merge_into(facts, fact, piece.at)


def _merge_into(facts: Facts, fact: Fact, origin: str | None) -> None:
    known = facts.seen.get(fact.key)
    facts.add(merge(known, fact) if known else fact, origin)


def _files(names: list[str]) -> str:
    return listed(names) if len(names) <= 3 else f"{names[0]} and {count(len(names) - 1, 'other file')}"
