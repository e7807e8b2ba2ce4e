"""One file that cannot be read, or one call that is not supported, costs its own value and raises no alarm."""

import pytest

from tests.synthetic import network, pci
from tests.synthetic.faults import answering, report_with
from tests.synthetic.nvml import NOT_SUPPORTED

JUNK = b"\xff\xfe: x) a\nCapEff: zz"


@pytest.mark.parametrize(
    "path",
    [
        "{gpu}/class",
        "{gpu}/device",
        network.port_folder("mlx5_1") + "/state",
        network.port_folder("mlx5_1") + "/link_layer",
        "/proc/self/status",
        "/sys/devices/system/node/node0/cpulist",
    ],
)
def test_a_file_of_junk(path):
    def spoil(machine):
        machine.write(path.format(gpu=pci.folder(machine.gpus[1].address)), JUNK)

    assert report_with(spoil).problems == []


def test_a_gpu_that_does_not_tell_its_address_is_not_lost():
    assert report_with(answering(1, PciInfo=NOT_SUPPORTED)).problems == []
