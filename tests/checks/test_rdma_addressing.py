import pytest

from tests.judging import judged, problems
from tests.synthetic import cluster, network, pci, probed, servers
from tests.synthetic.faults import only_problem, report_with, verdict
from tests.synthetic.network import NO_GID, port_folder


def set_mtu(mtu, rails=range(8)):
    return lambda machine: [machine.write(f"/sys/class/net/eth{n}/mtu", mtu) for n in rails]


def test_a_rail_of_the_other_link_layer():
    def fault(machine):
        machine.write(port_folder("mlx5_3") + "/link_layer", "Ethernet")
        machine.set_job_env(NCCL_IB_HCA="^mlx5_10")

    found = only_problem(fault)
    assert verdict(found) == ("fail", "rdma-mixed-link-layers", "mlx5_3")
    assert found.advice.startswith("sudo mlxconfig -d mlx5_3 set LINK_TYPE_P1=1")


def test_a_host_on_the_other_fabric():
    report = judged(probed(servers.hgx_h100(1), servers.hgx_h100(2), servers.hgx_h100_roce(3)))
    assert problems(report) == [("fail", "rdma-mixed-link-layers", ["gpu03"], None)]


def test_an_ethernet_port_as_near_as_the_only_rail():
    def fault(machine):
        network.add_infiniband(machine, pci.root_port(machine, 0, 4), "mlx5_0", network.CONNECTX_6)
        network.add_roce(machine, pci.root_port(machine, 0, 4), "mlx5_1", network.CONNECTX_6_DX)

    found = only_problem(fault, servers.bridged_pairs, 1)
    assert verdict(found) == ("warn", "rdma-mixed-link-layers", "mlx5_1")
    assert found.advice == "export NCCL_IB_HCA='=mlx5_0'"


def test_a_rail_without_an_address():
    found = only_problem(
        lambda m: m.write_all(port_folder("mlx5_5"), {"gids/2": NO_GID, "gids/3": NO_GID}), servers.h800
    )
    assert verdict(found) == ("fail", "roce-gid-missing", "mlx5_5")
    assert found.advice.endswith("dev eth5")


@pytest.mark.parametrize(("rails", "subject"), [([2], "mlx5_2"), (range(8), None)])
def test_an_mtu_that_differs(rails, subject):
    """https://github.com/NVIDIA/nccl/issues/1524"""
    found = only_problem(set_mtu(1500, rails), servers.h800)
    assert verdict(found) == ("fail", "rdma-mtu-mismatch", subject)
    assert "1024" in found.message and "4096" in found.message and "mtu 4200" in found.advice


def test_two_hosts_with_different_mtus_are_both_shown():
    (found,) = report_with(set_mtu(1500), servers.h800, 2).problems
    assert (found.status, found.hosts, found.involved) == ("fail", [], ["gpu01", "gpu02"])


def test_4200_is_as_good_as_9000_and_1500_everywhere_works():
    assert report_with(set_mtu(4200), servers.h800, 3).problems == []
    machines = cluster(servers.h800, 2)
    for machine in machines:
        set_mtu(1500)(machine)
    assert judged(probed(*machines)).problems == []
