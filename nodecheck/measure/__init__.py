"""The measurements of `--level standard` and `deep`: what may be loaded, and in which order."""

from collections.abc import Collection, Iterable

from nodecheck.case import Case, Facts, Unseen
from nodecheck.knowledge.rails import compute_ports
from nodecheck.knowledge.reachability import Fault, faults_of
from nodecheck.measure.bench import Bench
from nodecheck.measure.collectives import Campaign
from nodecheck.measure.counters import read_growth
from nodecheck.measure.load import load_gpus
from nodecheck.measure.members import TORCH, Member, assign_ranks, backend_of, enlist, gpus_of, job_env, off_limits
from nodecheck.measure.sockets import try_chosen
from nodecheck.node.bench.runtime import load_torch
from nodecheck.node.facts import Fact, HostFact
from nodecheck.node.facts.collective import Collectives
from nodecheck.node.facts.groups import Breakdowns, Pairs, Rails, Ranks, Trials
from nodecheck.node.facts.load import GpuCounters, GpuLoad, RdmaCounters
from nodecheck.node.facts.nccl_log import NcclLog
from nodecheck.node.facts.rdma import Rdma
from nodecheck.node.facts.sockets import Sockets
from nodecheck.node.facts.torch import Torch
from nodecheck.options import Plan
from nodecheck.progress import progress
from nodecheck.session import Session
from nodecheck.words import count

_OF_COLLECTIVES = (Collectives, Breakdowns, Pairs, Rails, Trials)
_OF_GPUS = (GpuLoad, GpuCounters)
# These are seen on the way. Wanting one alone, as `--only rdma` does, starts no load.
_BY_THE_WAY = (Torch, NcclLog, RdmaCounters)
MEASURED: tuple[type[Fact], ...] = (*_OF_COLLECTIVES, *_OF_GPUS, Sockets)


def prepare(session: Session, case: Case, plan: Plan, wanted: Collection[type[Fact]]) -> None:
    """Start to import torch, which takes longer than all the probes."""
    if plan.level != "quick" and _any(wanted, (*_OF_COLLECTIVES, *_OF_GPUS)):
        on_cpus = _any(wanted, _OF_COLLECTIVES) and (len(session.names) > 1 or (case.shape.ranks_per_host or 1) > 1)
        for host in session.names:
            session.call(host, load_torch, TORCH, env=job_env(case), only_with_gpu=not on_cpus)


def measure(session: Session, case: Case, plan: Plan, wanted: Collection[type[Fact]]) -> None:
    """Add the measured facts to the case as they come, and in the end why the others are missing."""
    if plan.level == "quick" or not _any(wanted, MEASURED):
        why = "it needs --level standard" if plan.level == "quick" else "it needs the all_reduce, which is not selected"
        _miss_all(case, session.hosts, (*MEASURED, *_BY_THE_WAY), Unseen("skip", why))
        return
    hosts = session.hosts
    backend = backend_of(case, hosts)
    grouped = _any(wanted, _OF_COLLECTIVES)
    faults = _test_sockets(session, case, backend, wanted) if grouped or Sockets in wanted else []
    ranked = {host for host in hosts if grouped and _has_peers(case, host)}
    loaded = {host for host in hosts if _any(wanted, _OF_GPUS) and gpus_of(case.host(host))}
    members = _enlist(session, case, [host for host in hosts if host in ranked or host in loaded], ranked, loaded)
    if with_gpus := [member for member in members if member.host in loaded]:
        load_gpus(session, with_gpus, plan.level == "deep")
    team = [member for member in members if member.host in ranked and _join(member, backend, case)]
    if team:
        Campaign(Bench(session, team, backend, plan.max_pairs), case, plan).run(faults)
    _settle_ranks(case, team, faults, sockets_are_judged=Sockets in wanted)
    on_rdma = [member.host for member in team if backend == "nccl" and compute_ports(member.facts.get(Rdma))]
    read_growth(session, case, [member.host for member in with_gpus if member.idle], on_rdma if len(team) > 1 else [])
    _explain_the_rest(case, session.hosts, plan, grouped)


def _any(wanted: Collection[type[Fact]], kinds: Iterable[type[Fact]]) -> bool:
    return any(kind in wanted for kind in kinds)


def _has_peers(case: Case, host: str) -> bool:
    gpus, asked = len(gpus_of(case.host(host))), case.shape.ranks_per_host
    return len(case.hosts) > 1 or min(asked or gpus, gpus or asked or 1) > 1


def _test_sockets(session: Session, case: Case, backend: str, wanted: Collection[type[Fact]]) -> list[Fault]:
    if len(hosts := session.hosts) < 2:
        return []
    progress.info("Connecting %s to each other", count(len(hosts), "host"))
    case.cluster.add(sockets := try_chosen(session, case, hosts, backend))
    return faults_of(sockets)


def _enlist(session: Session, case: Case, hosts: list[str], ranked: set[str], loaded: set[str]) -> list[Member]:
    found: dict[str, Member | Unseen] = {host: why for host in hosts if (why := off_limits(case.host(host)))}
    if free := [host for host in hosts if host not in found]:
        progress.info("Importing torch on %s", count(len(free), "host"))
        found |= enlist(session, case, free)
    for host, why in found.items():
        if isinstance(why, Unseen):
            _miss(case.host(host), [*([Ranks] if host in ranked else []), *(_OF_GPUS if host in loaded else ())], why)
    return [member for member in found.values() if isinstance(member, Member)]


def _join(member: Member, backend: str, case: Case) -> bool:
    load = member.facts.get(GpuLoad)
    if load and any(gpu.failure for gpu in load.gpus):
        why: Unseen | None = Unseen("skip", "follows from gpu-load-failed")
    else:
        why = assign_ranks(member, backend, case.shape.ranks_per_host)
    if why:
        member.facts.miss(Ranks, why)
    return why is None


def _settle_ranks(case: Case, team: list[Member], faults: list[Fault], sockets_are_judged: bool) -> None:
    """Say of each host that it took part in all that applies to it, or why not."""
    pairs, breakdowns = case.cluster.get(Pairs), case.cluster.get(Breakdowns) or Breakdowns()
    paired = {host for result in pairs.results for host in result.hosts} if pairs else set()
    broken = {result.hosts[0] for result in breakdowns.twice if len(result.hosts) == 1}
    cut_off = {host: fault for fault in faults for host in fault.hosts}
    for member in team:
        fault = cut_off.get(member.host)
        if fault and sockets_are_judged:
            member.facts.miss(Ranks, Unseen("skip", f"follows from {fault.cause}"))
        elif fault:
            reason = "not measured with others: plain TCP between them fails"
            member.facts.miss(Ranks, Unseen("unknown", reason, fault.cause, "See why: nodecheck run ... --only net"))
        elif member.host in paired or member.host in broken or len(case.hosts) == 1:
            member.facts.add(Ranks("gloo" if member.ranks[0] is None else "nccl", len(member.ranks)))
        else:
            reason = "not measured with others: no other host could take part"
            advice = "Run again once a second host is ready."
            member.facts.miss(Ranks, Unseen("unknown", reason, "host-not-measured", advice))


def _explain_the_rest(case: Case, hosts: list[str], plan: Plan, grouped: bool) -> None:
    """`Ranks` says what should have been measured and was not. What else is missing does not apply."""
    collectives = case.cluster.get(Collectives)
    if collectives and not collectives.runs:
        del case.cluster.seen[Collectives.key]
    if not grouped:
        why = "it needs the all_reduce, which is not selected"
    elif any(Ranks.key in facts.unseen for facts in case.hosts.values()) and not case.cluster.get(Collectives):
        why = "no all_reduce could run"
    else:
        why = "one host with one rank has nothing to reduce" if not case.cluster.get(Breakdowns) else ""
    rails = "it needs --level deep" if plan.level != "deep" else "it needs NCCL on hosts with several RDMA rails"
    for kind, reason in (
        (Sockets, "it needs two hosts"),
        (Pairs, why or "it needs two hosts"),
        (Rails, why or rails),
        (NcclLog, why or "NCCL did not run here"),
        (RdmaCounters, why or "no RDMA port was loaded"),
        (GpuLoad, "no NVIDIA GPU was loaded"),
        (GpuCounters, "no NVIDIA GPU was loaded"),
        (Torch, "nothing here needed torch"),
        *((kind, why or "no all_reduce gave a figure") for kind in _OF_COLLECTIVES),
    ):
        _miss_all(case, hosts, [kind], Unseen("skip", reason))


def _miss_all(case: Case, hosts: list[str], kinds: Iterable[type[Fact]], why: Unseen) -> None:
    for kind in kinds:
        for facts in map(case.host, hosts) if issubclass(kind, HostFact) else [case.cluster]:
            _miss(facts, [kind], why)


def _miss(facts: Facts, kinds: Iterable[type[Fact]], why: Unseen) -> None:
    for kind in kinds:
        if kind.key not in facts.seen and kind.key not in facts.unseen:
            facts.miss(kind, why)
