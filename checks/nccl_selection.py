"""Which interfaces, adapters and addresses the settings really select on this host."""

from collections import Counter
from collections.abc import Mapping

from nodecheck.checking import Findings, check, fail, finding, ok, skip, warn
from nodecheck.knowledge.interfaces import (
    Endpoint,
    best_endpoint,
    endpoints,
    gloo_interfaces,
    harm_across,
    nccl_endpoints,
    reachable_endpoints,
    spans_hosts,
)
from nodecheck.knowledge.nccl_settings import assign, name_list, number, spelled, undo
from nodecheck.knowledge.rails import compute_ports, hca_list, is_efa, is_fabric, is_roce, port_names
from nodecheck.knowledge.selection import matched_ports, rdma_switch, routable_gid, stray_ports, used_rails
from nodecheck.knowledge.variables import release
from nodecheck.model import Finding, Note
from nodecheck.node.facts.gpu import Gpus
from nodecheck.node.facts.nccl_log import NcclLog
from nodecheck.node.facts.net import Network
from nodecheck.node.facts.rdma import Port, Rdma
from nodecheck.node.facts.settings import Settings
from nodecheck.node.facts.shape import Setting
from nodecheck.node.facts.torch import Torch
from nodecheck.words import count, fold

_IFNAME, _GLOO_IFNAME, _HCA, _GID = "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "NCCL_IB_HCA", "NCCL_IB_GID_INDEX"
_ABSENT, _UNREACHABLE = "nccl-interface-absent", "nccl-interface-unreachable"
_HANGS = "the other hosts cannot connect, so the job hangs or ends with `Connection refused`"
_PORT_FAULTS = ("rdma-port-down", "rdma-port-init", "rdma-ports-missing")


@check("nccl.socket-interface", causes=[_ABSENT, _UNREACHABLE])
def socket_interface(
    all_settings: Mapping[str, Settings],
    networks: Mapping[str, Network | None],
    gpus: Mapping[str, Gpus | None],
    rdmas: Mapping[str, Rdma | None],
) -> Findings:
    """The interface that NCCL chooses exists, and other hosts can reach it."""
    spans = spans_hosts(networks)
    chosen = {host: nccl_endpoints(network, all_settings.get(host)) for host, network in networks.items() if network}
    users = Counter(found[0].address for found in chosen.values() if found)
    fine = []
    for host, settings in all_settings.items():
        network, setting, cards = networks[host], settings.get(_IFNAME), gpus[host]
        if network is None or not (setting or (cards and cards.devices)):
            continue
        fine.append(host)
        if not chosen[host]:
            yield _absent(setting or settings.get("NCCL_SOCKET_FAMILY"), _IFNAME, settings, network, host)
        elif spans:
            shared = users[chosen[host][0].address] > 1 and 2 * users[chosen[host][0].address] > len(chosen)
            over_tcp = not is_fabric(compute_ports(rdmas[host]))
            yield from _out_of_reach(chosen[host][: None if over_tcp else 1], shared, settings, network, host)
    if fine:
        yield ok(hosts=fine)
    yield skip("NCCL is not in use, or the interfaces were not seen")


def _out_of_reach(chosen: list[Endpoint], shared: bool, settings: Settings, network: Network, host: str) -> Findings:
    first, decoys = chosen[0], [endpoint for endpoint in chosen if endpoint.unreachable]
    if not (decoys or shared):
        return
    by = f"with {spelled(setting)}, NCCL" if (setting := settings.get(_IFNAME)) else "NCCL"
    advice = _name_one(_IFNAME, settings, network, avoid=first.interface if shared else None)
    if first.unreachable or shared:
        message = f"{by} chooses {first}, which is {first.unreachable or 'the same on other hosts'}"
        yield fail(_UNREACHABLE, message, subject=_IFNAME, impact=_HANGS, advice=advice, hosts=[host])
    else:
        message = f"{by} may also send over {fold(e.interface for e in decoys)}, which is {decoys[0].unreachable}"
        impact = "a job that takes it hangs at its first collective"
        yield warn(_UNREACHABLE, message, subject=_IFNAME, impact=impact, advice=advice, hosts=[host])


@check("nccl.gloo-interface", causes=[_ABSENT, _UNREACHABLE])
def gloo_interface(all_settings: Mapping[str, Settings], networks: Mapping[str, Network | None]) -> Findings:
    """The interfaces in GLOO_SOCKET_IFNAME exist, and other hosts can reach them."""
    for host, settings in all_settings.items():
        network, setting = networks[host], settings.get(_GLOO_IFNAME)
        if network and setting and (names := gloo_interfaces(settings)):
            found = [next((e for e in endpoints(network) if e.interface == name), None) for name in names]
            if not all(found):
                yield _absent(setting, _GLOO_IFNAME, settings, network, host)
            elif spans_hosts(networks) and (bad := next((e for e in found if e and e.unreachable), None)):
                message = f"with {spelled(setting)}, gloo listens on {bad}, which is {bad.unreachable}"
                advice = _name_one(_GLOO_IFNAME, settings, network)
                yield fail(_UNREACHABLE, message, subject=_GLOO_IFNAME, impact=_HANGS, advice=advice, hosts=[host])
            yield ok(hosts=[host])
    yield skip(f"{_GLOO_IFNAME} is not set")


def _absent(setting: Setting | None, name: str, settings: Settings, network: Network, host: str) -> Finding:
    there = fold(endpoint.interface for endpoint in reachable_endpoints(network) or endpoints(network)) or "none"
    error = "no socket interface found" if name == _IFNAME else "Unable to find address for"
    return fail(
        _ABSENT,
        f"{spelled(setting) if setting else 'NCCL'} finds no running interface with an address; this host has {there}",
        subject=setting.name if setting else name,
        impact=f"the job ends at once, with `{error}`",
        advice=undo(setting, settings) if setting and setting.name != name else _name_one(name, settings, network),
        hosts=[host],
    )


def _name_one(name: str, settings: Settings, network: Network, avoid: str | None = None) -> str:
    right = best_endpoint(network, avoid)
    if right is None:
        setting = settings.get(name)
        return undo(setting, settings) if setting else "Give this host an address that its peers can reach."
    is_prefix = name == _IFNAME and any(
        other.name != right.interface and other.name.startswith(right.interface) for other in network.interfaces
    )
    return assign(name, "=" * is_prefix + right.interface, settings)


@check("nccl.interface-list", causes=[_UNREACHABLE])
def interface_list(settings: Settings, network: Network | None, log: NcclLog | None) -> Findings:
    """A pasted NCCL_SOCKET_IFNAME keeps loopback and Docker's bridge out."""
    setting = settings.get(_IFNAME)
    if setting is None or len(setting.value or "") < 2 or network or log:
        return
    names = name_list(setting.value or "")
    if let_in := [name for name in ("lo", "docker0") if names.admits(name)]:
        yield warn(
            _UNREACHABLE,
            f"{spelled(setting)} lets NCCL choose {' or '.join(let_in)}; any value replaces its own exclusions",
            subject=_IFNAME,
            impact="across hosts, " + _HANGS,
            advice=assign(_IFNAME, "^docker,lo", settings) if names.excludes else undo(setting, settings),
            evidence=[setting.origin],
        )
    yield ok()


@check(
    "nccl.adapters",
    causes=["nccl-hca-no-match", "nccl-hca-wrong-ports"],
    explained_by=[*_PORT_FAULTS, "adapters-slow", "setting-harmful"],
)
def adapters(
    settings: Settings | None, rdma: Rdma, gpus: Gpus | None, networks: Mapping[str, Network | None]
) -> Findings:
    """NCCL_IB_HCA selects the compute rails, and no other port that NCCL would take."""
    rails, setting = compute_ports(rdma), settings and settings.get(_HCA)
    forced = settings and (settings.value("NCCL_NET") or "").lower() == "ib" and settings.get("NCCL_NET")
    if forced and not any(port.active and not is_efa(port) for port in rdma.ports):
        message = f"{spelled(forced)} asks for RDMA, and this host has no active InfiniBand or RoCE port"
        impact = "the job ends at once: NCCL_NET has no fallback"
        yield fail("nccl-hca-no-match", message, subject=forced.name, impact=impact, advice=undo(forced, settings))
        return
    if rdma_switch(settings) or (rails and is_efa(rails[0])) or not (is_fabric(rails) or spans_hosts(networks)):
        yield skip("NCCL will not use InfiniBand or RoCE")
        return
    right = assign(_HCA, hca_list(rails), settings)
    matched = {port.name for port in matched_ports(rdma, settings)}
    left_out = [port for port in rails if port.name not in matched]
    used = len(rails) - len(left_out)
    if setting and not matched and (rails or not name_list(setting.value or "").excludes):
        yield finding(
            harm_across(networks) if rails else "warn",
            "nccl-hca-no-match",
            f"{spelled(setting)} selects no active port; "
            + (f"the rails are {port_names(rails)}" if rails else "none is up"),
            subject=_HCA,
            impact="the job ends at once" if forced else "NCCL falls back to TCP without a word",
            advice=right if rails else undo(setting, settings),
            evidence=[setting.origin],
        )
    elif setting and left_out and used < (len(gpus.devices) if gpus and gpus.devices else 8):
        also = f", and takes {port_names(strays)} instead" if (strays := stray_ports(rdma, settings)) else ""
        yield finding(
            harm_across(networks) if 2 * used < len(rails) else "warn",
            "nccl-hca-wrong-ports",
            f"{spelled(setting)} selects {used} of {count(len(rails), 'rail')}: "
            f"it leaves out {port_names(left_out)}{also}",
            subject=_HCA,
            impact=f"the job gets at most {used}/{len(rails)} of the rails' bandwidth",
            advice=right,
            evidence=[setting.origin],
        )
    elif (strays := stray_ports(rdma, settings)) and all(p.link_layer in (rails[0].link_layer, None) for p in strays):
        yield warn(
            "nccl-hca-wrong-ports",
            f"{spelled(setting) + ' also selects' if setting else 'NCCL will also use'} {port_names(strays)}, "
            f"beside the rails {port_names(rails)}",
            subject=_HCA,
            impact="a slower port, or one on another network, holds up or breaks every ring that takes it",
            advice=right,
        )
    elif rails and settings is None and len(matched) > len(rails):
        yield Note(f"NCCL also opens the ports that are no rails. To keep it to the rails: {right}")
    yield ok() if rails and settings else skip("no setting, or no active port, was seen")


@check("nccl.gid-index", causes=["nccl-gid-index-wrong"], explained_by=["roce-gid-missing"])
def gid_index(settings: Settings, rdma: Rdma, torch: Torch | None, log: NcclLog | None) -> Findings:
    """The GID that NCCL uses on each RoCE rail is a routable RoCE v2 one."""
    ports = [port for port in used_rails(rdma, settings) if port.gids and is_roce(port)]
    index, version = number(settings, _GID), (torch and torch.nccl) or (log and log.version)
    old = bool(version and release(version) < (2, 21))
    if index is None or index < 0:
        index = 0 if old else None
    if wrong := [port for port in ports if index is not None and _flaw(port, index)]:
        setting, flaw = settings.get(_GID), _flaw(wrong[0], index or 0)
        good = sorted({gid.index for port in ports if (gid := routable_gid(port))})
        pin = (
            assign(_GID, good[0], settings) if len(good) == 1 else "Use NCCL 2.21 or later, which finds each port's GID"
        )
        yield finding(
            "fail" if setting and flaw != "RoCE v1" else "warn",  # under one switch, the others may work
            "nccl-gid-index-wrong",
            f"{spelled(setting) if setting else f'NCCL {version} without {_GID}'} takes GID {index}, which on "
            f"{port_names(wrong)} is {flaw}; the RoCE v2 address has index {' or '.join(map(str, good)) or 'none'}",
            subject=_GID,
            impact="connections fail in ibv_modify_qp, or the first transfer ends with completion error 12",
            advice=undo(setting, settings) + "\n# before NCCL 2.21: " + pin if setting and not old else pin,
            evidence=[setting.origin if setting else None, wrong[0].at],
        )
    yield ok() if ports else skip("NCCL uses no RoCE port whose GIDs were seen")


def _flaw(port: Port, index: int) -> str | None:
    gid = next((gid for gid in port.gids or () if gid.index == index), None)
    if gid is None:
        return "empty"
    if gid.address.startswith("fe80") and routable_gid(port):
        return "link-local"
    return "RoCE v1" if gid.version == 1 and routable_gid(port) else None
