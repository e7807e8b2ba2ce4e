"""Signals to nodecheck itself."""

import json
import signal
import sys
import time

import pytest

from tests.faults.runs import (
    NEVER,
    QUICK,
    SYSFS_FILE,
    blamed,
    block_reads,
    measured_together,
    passed,
    result,
    started,
    wait_for_all_reduce,
)

# Hosts wait 40 s for a nodecheck that is stopped. This one takes them to wait for 5.
IMPATIENT = "from nodecheck.session import pace; pace.LONGEST_STALL_SECONDS = 5; import nodecheck.__main__"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_ends_the_run_and_leaves_nothing(make_cluster, tmp_path, number):
    cluster = make_cluster(2, mbit=50)
    report = tmp_path / "run.json"
    with started(cluster, "--output", report) as process:
        wait_for_all_reduce(cluster["h1"])
        process.send_signal(number)
        run = result(process, 15)
    assert cluster.leftovers() == {}
    if number != signal.SIGKILL:
        assert (run.status, json.loads(report.read_text())["status"]) == (3, "unknown"), run
        assert passed(run, "host.memory") == {"h1", "h2"}
        assert blamed(run) == {}


def test_after_ctrl_z_and_fg_the_run_goes_on(make_cluster):
    """Stopped for longer than a host may be silent."""
    cluster = make_cluster(2, mbit=50)
    with started(cluster, "--timeout", "20") as process:
        wait_for_all_reduce(cluster["h1"])
        process.send_signal(signal.SIGSTOP)
        time.sleep(11)
        process.send_signal(signal.SIGCONT)
        run = result(process)
    assert (run.status, measured_together(run)[:1]) == (0, [{"h1", "h2"}]), run


def test_a_stop_that_outlasts_the_hosts_patience_blames_none_of_them(make_cluster):
    cluster = make_cluster(2)
    block_reads(cluster["h1"], SYSFS_FILE)
    with (
        started(cluster, *QUICK, program=[sys.executable, "-c", IMPATIENT]) as process,
        cluster["h1"].path(NEVER).open("w"),
    ):
        process.send_signal(signal.SIGSTOP)
        time.sleep(5.1)
        process.send_signal(signal.SIGCONT)
        run = result(process)
    assert (run.status, run.problems) == (3, {("login-node-overloaded", "")}), run
    assert cluster.leftovers() == {}
