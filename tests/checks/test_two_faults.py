"""A fault explains what follows from it on its own device, and hides nothing on another."""

import pytest

from tests.synthetic import network, pci, servers
from tests.synthetic.faults import answering, logging, only_problem, outcome, report_with


def counting(name, **counters):
    return lambda machine: machine.write_all(network.port_folder(name) + "/counters", counters)


def bus_errors(index, **errors):
    return lambda machine: pci.set_errors(machine, machine.gpus[index].address, **errors)


def port_down(machine):
    network.set_down(machine, "mlx5_2")


def bad_memory(machine):
    machine.gpus[2].answer(1, 0, TotalEccErrors=1)


def xid_48(index):
    return logging(f"NVRM: Xid (PCI:{{gpu{index}}}): 48, pid=1, name=python, An uncorrectable double bit error")


@pytest.mark.parametrize(
    ("root", "other"),
    [
        (bad_memory, lambda index: answering(index, RemappedRows=(0, 1, 1, 0))),
        (bad_memory, xid_48),
        (answering(2, CurrPcieLinkWidth=8), lambda index: bus_errors(index, corrected=10**6)),
        (answering(2, CurrPcieLinkWidth=8), lambda index: answering(index, PcieReplayCounter=10**6)),
        (bus_errors(2, fatal=1), lambda index: bus_errors(index, fatal=int(index == 2), corrected=10**6)),
        (port_down, lambda index: counting(f"mlx5_{index}", link_downed=200)),
        (counting("mlx5_2", link_downed=200), lambda index: counting(f"mlx5_{index}", symbol_error=65535)),
    ],
)
@pytest.mark.parametrize(("index", "findings"), [(2, 1), (5, 2)])
def test_a_second_fault_is_an_echo_only_on_the_same_device(root, other, index, findings):
    report = report_with(lambda machine: (root(machine), other(index)(machine)))
    assert len(report.problems) == findings, [found.message for found in report.problems]


def test_a_logged_error_of_a_port_and_its_counter_are_one_finding():
    def fault(machine):
        port = pci.parent(machine, machine.gpus[3].address)
        pci.set_errors(machine, port, fatal=1)
        machine.log(f"pcieport {port}: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Transaction Layer")

    assert only_problem(fault, size=1).subject == "GPU 3"


def test_the_command_that_checks_a_slow_host_again_names_a_healthy_peer():
    def fault(machine):
        for index in range(8):
            network.set_rate(machine, f"mlx5_{index}", "200 Gb/sec (2X NDR)")

    assert "nodecheck run -w 'gpu[01,03]' " in only_problem(fault, servers.h800).advice


def test_a_narrow_link_of_a_storage_adapter_only_warns():
    found = only_problem(lambda machine: pci.train(machine, network.address_of(machine, "mlx5_8"), width=2), size=1)
    assert (found.status, found.subject) == ("warn", "mlx5_8")


def test_a_tray_that_lacks_a_gpu_is_found_alone():
    def fault(machine):
        address = machine.gpus.pop().address
        machine.remove(pci.folder(address))
        machine.remove(f"/proc/driver/nvidia/gpus/{address}")

    assert only_problem(fault, servers.gb200_tray, size=1).message == "the PCI bus has 3 GPUs, and this board has 4"


@pytest.mark.parametrize(("age", "status"), [(600, "skip"), (3 * 86400, "pass")])
def test_a_kernel_log_that_was_overwritten_today_is_no_pass(age, status):
    def fault(machine):
        machine.records.clear()
        machine.log("docker0: port 1(veth0) entered forwarding state", age)

    assert outcome(report_with(fault), "gpu.xid")[0] == status
