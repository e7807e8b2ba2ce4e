import pytest

from tests.synthetic import network, pci, servers
from tests.synthetic.faults import only_problem, report_with, verdict

CLOSED_MODULE = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  {}  Release Build"


def without_peermem(machine):
    machine.remove("/sys/module/nvidia_peermem")


def without_any_route(machine):
    without_peermem(machine)
    machine.write("/proc/driver/nvidia/version", CLOSED_MODULE.format(machine.driver.version))


@pytest.mark.parametrize(("size", "status"), [(1, "warn"), (3, "fail")])
def test_an_image_without_libibverbs(size, status):
    """https://github.com/sgl-project/sglang/pull/1427"""
    found = only_problem(lambda machine: machine.libraries.remove("libibverbs.so.1"), size=size)
    assert verdict(found) == (status, "rdma-library-missing", "libibverbs")


def test_libibverbs_on_the_jobs_own_library_path():
    def fault(machine):
        machine.libraries.remove("libibverbs.so.1")
        machine.write("/opt/rdma/lib/libibverbs.so.1", b"")
        machine.set_job_env(LD_LIBRARY_PATH="/opt/rdma/lib")

    assert report_with(fault).problems == []


def test_a_container_without_the_device_nodes():
    """https://github.com/vllm-project/vllm/pull/42075"""
    found = only_problem(lambda machine: machine.remove("/dev/infiniband"), servers.quota_container)
    assert verdict(found) == ("fail", "rdma-device-nodes-missing", "mlx5_[0-7]")
    assert "--device /dev/infiniband" in found.advice


def test_one_device_node_that_is_closed():
    found = only_problem(lambda machine: machine.denied.add("/dev/infiniband/uverbs2"))
    assert verdict(found) == ("fail", "rdma-device-nodes-missing", "mlx5_2")


def test_efa_without_its_plugin():
    found = only_problem(lambda machine: machine.libraries.remove("libnccl-net.so"), servers.efa_guest)
    assert verdict(found) == ("warn", "rdma-library-missing", "aws-ofi-nccl")


def test_no_route_for_gpudirect():
    """https://github.com/NVIDIA/nccl/issues/1412"""
    found = only_problem(without_any_route)
    assert verdict(found) == ("fail", "gpudirect-unavailable", "nvidia-peermem")
    assert found.advice == "sudo modprobe nvidia-peermem"


def test_dma_buf_stands_in_for_peermem_unless_it_is_turned_off():
    def fault(machine):
        without_peermem(machine)
        machine.set_job_env(NCCL_DMABUF_ENABLE="0")

    assert report_with(without_peermem, size=3).problems == []
    assert only_problem(fault).advice.startswith("unset NCCL_DMABUF_ENABLE")


def test_a_nic_on_the_cpu_needs_no_gpudirect():
    def fault(machine):
        network.add_infiniband(machine, pci.root_port(machine, 0, 4), "mlx5_0", network.CONNECTX_6)
        without_any_route(machine)

    assert report_with(fault, servers.bridged_pairs).problems == []
