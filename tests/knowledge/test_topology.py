from nodecheck.knowledge.layout import Branch, Part, layout_of, parts_named
from nodecheck.knowledge.topology import nearest_nics, topology_of
from nodecheck.node.probes.gpu import gpus
from nodecheck.node.probes.pci import pci
from tests.synthetic import servers


def facts(machine):
    return gpus(machine), pci(machine)


def test_a_dgx_a100_has_the_matrix_that_nvidia_smi_prints_for_it():
    places = topology_of(*facts(servers.dgx_a100())).places
    assert places[2].gpus == ["NV12", "NV12", "X", *["NV12"] * 5]
    assert nearest_nics(places[2]) == ("PXB", ["mlx5_2", "mlx5_3"])
    assert nearest_nics(places[2], among=["mlx5_0", "absent"]) == ("SYS", ["mlx5_0"])
    assert [place.numa_node for place in places] == [3, 3, 1, 1, 7, 7, 5, 5]


def test_distances_over_pcie():
    assert topology_of(*facts(servers.geforce_box())).places[0].gpus == ["X", "PIX", "SYS", "SYS"]
    assert topology_of(*facts(servers.bridged_pairs(bridges=False))).places[0].gpus == ["X", "PHB", "SYS", "SYS"]
    assert topology_of(*facts(servers.h800())).places[0].nics["mlx5_1"] == "NODE"


def test_hosts_of_one_kind_have_one_layout():
    first, second = (layout_of(*facts(servers.h800(number))) for number in (1, 2))
    assert first == second
    assert [(node.id, len(node.branches)) for node in first] == [(0, 4), (1, 4)]
    gpu = Part("GPU 4", "gpu", "NVIDIA H800", "Gen5 x16", "8 to NVSwitch")
    assert first[1].branches[0] == Branch(True, (gpu, Part("mlx5_4", "nic", link="Gen5 x16")))


def test_a_pasted_matrix_has_a_layout_too():
    layout = layout_of(None, None, topology_of(*facts(servers.dgx_a100())))
    assert [part.subject for part in layout[0].branches[0].parts] == ["GPU 2", "GPU 3", "mlx5_2", "mlx5_3"]


def test_subjects_name_parts():
    assert parts_named("GPU 0-1,0000:9b:00.0") == {"GPU 0", "GPU 1", "GPU 0000:9b:00.0"}
    assert parts_named("GPU 6, eth0,mlx5_[6,10]") == {"GPU 6", "eth0", "mlx5_6", "mlx5_10"}
    assert parts_named(None) == set()
