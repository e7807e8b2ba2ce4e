"""Which RDMA ports carry the job, as against storage, management and spare ones, and which NCCL opens."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from nodecheck.knowledge.nccl_settings import name_list, number
from nodecheck.node.facts.rdma import Port, Rdma
from nodecheck.node.facts.settings import Settings

FULL_SET = 8  # a rail a GPU on the largest common hosts


class Rails(NamedTuple):
    ports: list[Port]  # the compute rails, up or not, one a physical port
    active: list[Port]
    doubtful: list[Port]  # like the rails, but down or slower, where that may be by design


def rails_of(rdma: Rdma | None) -> Rails:
    """No file says which ports are for compute. They are the like ones that together carry most."""
    if rdma is None or not rdma.ports:
        return Rails([], [], [])
    known: tuple[list[Port], Rails] | None = rdma.__dict__.get("_rails")  # a dozen checks ask
    if known is None or known[0] is not rdma.ports:
        known = rdma.__dict__["_rails"] = (rdma.ports, _sort_out(_physical(rdma.ports)))
    return known[1]


def rail_ports(rdma: Rdma | None) -> list[Port]:
    """The compute rails, those that are down included."""
    return rails_of(rdma).ports


def compute_ports(rdma: Rdma | None) -> list[Port]:
    """The compute rails that are up."""
    return rails_of(rdma).active


def port_gbps(port: Port) -> float | None:
    """What a port carries: a bond, that of all its working members."""
    return port.gbps * (port.members or 1) if port.gbps else None


def is_efa(port: Port) -> bool:
    return port.driver == "efa" or port.link_layer == "Unknown"


def is_roce(port: Port) -> bool:
    return port.link_layer == "Ethernet" or (port.link_layer is None and bool(port.gids))


def is_fabric(rails: list[Port]) -> bool:
    """Whether these were fitted for RDMA. Many ordinary Ethernet ports merely can do it."""
    return any(port.link_layer != "Ethernet" or (port_gbps(port) or 100) >= 100 for port in rails)


def matched_ports(rdma: Rdma | None, settings: Settings | None) -> list[Port]:
    """The active InfiniBand and RoCE ports that NCCL_IB_HCA lets in."""
    ports = [port for port in rdma.ports if port.active and not is_efa(port)] if rdma else []
    if text := settings and settings.value("NCCL_IB_HCA"):
        wanted = name_list(text)
        return [port for port in ports if wanted.admits(port.device, port.number)]
    return ports


def selected_ports(rdma: Rdma | None, settings: Settings | None) -> list[Port]:
    """The ports that NCCL's own RDMA transport opens. With none, it takes TCP or a plugin's network."""
    network = (settings and settings.value("NCCL_NET")) or ""
    if number(settings, "NCCL_IB_DISABLE") or network.lower() == "socket" or (rdma and rdma.verbs_library is False):
        return []
    return [port for port in matched_ports(rdma, settings) if port.can_open is not False]


def hca_list(ports: Iterable[Port]) -> str:
    """The value of NCCL_IB_HCA that selects just these."""
    return "=" + ",".join(port.name for port in ports)


def _physical(ports: list[Port]) -> list[Port]:
    """One entry a cable that could carry a job."""
    ports = [port for port in ports if not port.manages_switches and port.driver != "software"]
    parents = {port.guid for port in ports if port.guid and not port.virtual_function}
    cables: dict[object, Port] = {}
    for port in ports:
        if port.virtual_function and port.guid in parents:
            continue
        # A card in two slots shows each port twice, under the same PCI function number.
        twice = port.guid and port.bus_id and not port.virtual_function
        cables.setdefault((port.guid, (port.bus_id or "")[-1:], port.number) if twice else port.name, port)
    return list(cables.values())


def _kind(port: Port) -> object:
    return port.board_id or port.model, port.members is None


def _sort_out(ports: list[Port]) -> Rails:
    alike: dict[object, list[Port]] = defaultdict(list)
    kinds: dict[object, list[Port]] = defaultdict(list)
    for port in ports:
        kinds[_kind(port)].append(port)
        if port.active:
            alike[_kind(port), port.link_layer, port_gbps(port)].append(port)
    best = max(alike.values(), key=lambda group: sum(port_gbps(port) or 1 for port in group), default=[])
    largest = max(kinds.values(), key=lambda kind: (len(kind), any(port.state == "INIT" for port in kind)), default=[])
    if not best or _is_dark_fabric(largest, best):
        waiting = any(port.state in ("INIT", "ARMED") for port in largest)
        sure = [port for port in largest if waiting and port.state != "DOWN"]
        return Rails(sure, [], [] if sure or len(largest) < 4 else largest)
    kind = kinds[_kind(best[0])]
    if len(best) == len(kind):
        return Rails(best, best, [])
    if not _is_round(len(kind)):  # then some are for storage, as those of another link layer surely are
        kind = [port for port in kind if port.link_layer == best[0].link_layer]
    if not _is_round(len(best)) and (len(best) < FULL_SET or _is_round(len(kind))):
        return Rails(kind, [port for port in kind if port.active], [])
    return Rails(best, best, _doubtful(kind, best))


def _is_round(count: int) -> bool:
    """Hosts are built with 1, 2, 4, 8, 16 or 32 rails."""
    return count & (count - 1) == 0


def _is_dark_fabric(largest: list[Port], best: list[Port]) -> bool:
    """Whether a whole set of adapters is down, so that all that is up is a storage or management port."""
    return len(largest) >= max(4, 2 * len(best)) and not any(port.active for port in largest)


def _doubtful(kind: list[Port], rails: list[Port]) -> list[Port]:
    names, cards = {port.name for port in rails}, {port.guid or port.device for port in rails}
    rest = [port for port in kind if port.name not in names and port.link_layer == rails[0].link_layer]
    if not _is_round(len(rails)):
        return rest
    waiting = [port for port in rest if port.state in ("INIT", "ARMED")]
    if len(rails) >= FULL_SET or (len(rest) <= len(rails) and not all(port.guid for port in kind)):
        return waiting
    # The second port of a card is often left without a cable.
    whole_cards = [port for port in rest if (port.guid or port.device) not in cards]
    return whole_cards if _is_round(len(rails) + len(whole_cards)) and whole_cards else waiting
