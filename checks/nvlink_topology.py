"""The GPUs of a host are joined evenly; and the table that shows each kind of host."""

from collections.abc import Mapping

from nodecheck.checking import Findings, check, fail, ok, skip, warn
from nodecheck.knowledge.census import census_of
from nodecheck.knowledge.gpu_findings import by_fault
from nodecheck.knowledge.gpus import gpu_label
from nodecheck.knowledge.layout import nvlinks_of
from nodecheck.knowledge.topology import nearest_nics, topology_of
from nodecheck.model import Table
from nodecheck.node.facts.gpu import Gpu, Gpus, Place, Topology
from nodecheck.node.facts.pci import Pci
from nodecheck.words import fold

MAX_TABLES = 8


@check(
    "nvlink.topology",
    causes=["nvlink-lopsided", "nvlink-down"],
    explained_by=["gpu-lost", "fabric-manager-down", "nvlink-down", "gpu-mig-on"],
)
def topology(
    gpus: Mapping[str, Gpus | None], pci: Mapping[str, Pci | None], pasted: Mapping[str, Topology | None]
) -> Findings:
    """Every GPU has the same NVLinks to its peers."""
    matrices = {host: topology_of(gpus[host], pci[host], pasted[host]) for host in gpus}

    def kind(host: str) -> tuple[object, ...] | None:
        found, matrix = gpus[host] or Gpus(), matrices[host]
        return (id(matrix), len(found.usable or ()), *(gpu.name for gpu in found.devices)) if matrix else None

    kinds = sorted((hosts for _, hosts in by_fault(gpus, kind)), key=len, reverse=True)
    for rank, hosts in enumerate(kinds):
        places, found = (matrices[hosts[0]] or Topology()).places, gpus[hosts[0]] or Gpus()
        by_index = {gpu.index: gpu for gpu in found.devices}
        rows = [(place, by_index.get(place.index) or Gpu(index=place.index)) for place in places]
        if rank < MAX_TABLES:
            yield _table(hosts, rows, found)
        if census_of(found, pci[hosts[0]]).hidden:
            yield skip("some GPUs are hidden from this process", hosts=hosts)
        else:
            yield from _evenness(hosts, rows, alone=not any(gpu.nvlinks for gpu in found.devices))
    yield skip("no GPU topology is known")


def _links(place: Place) -> list[int]:
    return [int(label[2:]) for label in place.gpus if label.startswith("NV") and label[2:].isdecimal()]


def _evenness(hosts: list[str], rows: list[tuple[Place, Gpu]], alone: bool) -> Findings:
    """With `alone`, the matrix is all that is known of the links."""
    linked = {gpu.name for place, gpu in rows if _links(place)}
    rows = [(place, gpu) for place, gpu in rows if gpu.name in linked]  # a card of another model is no sibling
    if not rows:
        yield skip("no NVLink joins its GPUs", hosts=hosts)
        return
    most = max(max(_links(place), default=0) for place, _ in rows)
    weak = [(place, gpu) for place, gpu in rows if max(_links(place), default=0) < most]
    rest = len(rows) - len(weak)
    best = max(sum(_links(place)) for place, _ in rows)
    odd = weak or [(place, gpu) for place, gpu in rows if sum(_links(place)) < best]
    subject, evidence = gpu_label(gpu for _, gpu in odd), [place.at for place, _ in odd]
    found = max((max(_links(place), default=0) for place, _ in odd), default=0)
    # More than four GPUs that all reach each other are on switches, where nothing is left unwired.
    if alone and weak and rest > 4 and all(len(_links(row[0])) >= rest - 1 for row in rows if row not in weak):
        message = f"{subject} has {found} of {most} NVLinks up"
        advice = "See which links: nvidia-smi nvlink -s   # then drain the host and reboot it"
        impact = "collectives run at the pace of this GPU's links"
        yield fail(
            "nvlink-down", message, subject=subject, impact=impact, advice=advice, evidence=evidence, hosts=hosts
        )
    elif odd:
        reach = f"has {found or 'no'} NVLinks to a peer, where others have {most}" if weak else "has fewer NVLink peers"
        yield warn(
            "nvlink-lopsided",
            f"{subject} {reach}",
            subject=subject,
            impact="a collective that includes it runs at its pace: 20 GB/s over PCIe, against 200 in a bridged pair",
            advice="Fit or reseat its NVLink bridges, or leave it out with CUDA_VISIBLE_DEVICES.",
            evidence=evidence,
            hosts=hosts,
        )
    else:
        yield ok(hosts=hosts)


def _table(hosts: list[str], rows: list[tuple[Place, Gpu]], gpus: Gpus) -> Table:
    def cells(place: Place, gpu: Gpu) -> list[str]:
        distance, nics = nearest_nics(place)
        nvlinks = nvlinks_of(gpu, gpus) or (f"{max(_links(place))}" if _links(place) else None)
        node = None if place.numa_node is None else str(place.numa_node)
        known = [str(place.index), gpu.name, nvlinks, distance and f"{fold(nics)} ({distance})", node, place.cpus]
        return [cell or "-" for cell in known]

    return Table(
        title=f"GPUs of {fold(hosts)}" if any(hosts) else "GPUs",
        columns=["GPU", "Model", "NVLinks", "Nearest NIC", "NUMA node", "Cores"],
        rows=[cells(*row) for row in rows],
        verbose=True,
    )
