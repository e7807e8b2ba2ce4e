import struct

from nodecheck.node.probes.pci import pci as probe
from tests.synthetic import pci, servers


def read(machine, address):
    return next(device for device in probe(machine).devices if device.address == address)


def test_files_as_old_kernels_and_guests_write_them():
    machine = servers.bridged_pairs()
    address = machine.gpus[0].address
    files = {"max_link_speed": "16 GT/s", "current_link_speed": "Unknown", "current_link_width": 255, "numa_node": -1}
    machine.write_all(pci.folder(address), files)
    machine.remove(pci.folder(address) + "/aer_dev_fatal")
    gpu = read(machine, address)
    assert (gpu.max_speed, gpu.speed, gpu.width, gpu.numa_node, gpu.fatal, gpu.corrected) == (16, *[None] * 4, 0)


def test_capabilities_linked_in_a_ring_end():
    machine = servers.bridged_pairs()
    machine.user = 0
    port = pci.parent(machine, machine.gpus[0].address)
    machine.write(pci.folder(port) + "/config", bytes(256) + struct.pack("<I", 1 | 0x100 << 20) + bytes(3836))
    assert read(machine, port).acs == 0


def test_an_old_kernel_shows_passthrough_only_on_its_command_line():
    machine = servers.bridged_pairs()
    address = machine.gpus[0].address
    pci.set_iommu(machine, "DMA")
    machine.remove(pci.folder(address) + "/iommu_group/type")
    assert read(machine, address).iommu is None
    machine.write("/proc/cmdline", "ro amd_iommu=on iommu=pt")
    assert read(machine, address).iommu == "identity"
