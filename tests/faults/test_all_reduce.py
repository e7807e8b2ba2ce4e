"""Faults in the middle of a measurement, and hosts that are not there for it."""

import json
import signal
from pathlib import Path

import pytest

from tests.cluster import wait_until
from tests.faults.runs import blamed, passed, result, started, words_on

TIMEOUT = ("--timeout", "20")


def wait_for_all_reduce(host):
    """Until the host's ranks are sending: nothing else of a run moves megabytes."""

    def sent():
        lines = Path(f"/proc/{host.pid}/net/dev").read_text().splitlines()
        return next(int(line.split()[9]) for line in lines if line.split()[0] == "eth0:")

    before = sent()
    wait_until(lambda: sent() - before > 1 << 20, f"an all_reduce on {host}", 90)


def measured_together(run):
    return [set(found["hosts"]) for found in run.report["measurements"] if found["name"] == "all_reduce"]


def test_with_one_sshd_stopped_and_one_host_frozen_the_rest_are_measured(make_cluster):
    cluster = make_cluster(4, mbit=400)
    cluster["h1"].stop_sshd()
    cluster["h3"].freeze()
    run = cluster.check("--timeout", "15")
    assert (run.status, blamed(run)) == (1, {"h1": {"host-down"}, "h3": {"host-silent"}}), run
    assert blamed(run, "unknown") == {}
    assert {"h2", "h4"} in measured_together(run)
    cluster["h3"].thaw()
    assert cluster.leftovers() == {}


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


@pytest.mark.parametrize(
    ("fault", "victim", "phase"),
    [("dies", "h1", "in pairs"), ("freezes", "h1", "over"), ("is cut off", "h1", "in pairs"), ("dies", "h3", "over")],
)
def test_a_host_that_goes_is_named_and_the_rest_are_measured(make_cluster, fault, victim, phase):
    """h1 has rank 0. No host holds a rendezvous store: its keys go through the session."""
    cluster = make_cluster(3, mbit=100)
    host = cluster[victim]
    with started(cluster, *TIMEOUT) as process:
        assert any(f"all_reduce {phase}" in line for line in process.stderr)
        wait_for_all_reduce(host)
        {"dies": host.kill, "freezes": host.freeze, "is cut off": host.link.cut}[fault]()
        run = result(process)
    assert (run.status, blamed(run)) == (1, {victim: {"host-lost"}}), run
    assert set(cluster.names) - {victim} in measured_together(run), run
    if host.alive:
        host.thaw()
        host.link.restore()
    assert cluster.leftovers(60) == {}


def test_a_broken_torch_and_hosts_that_go_while_it_loads_cost_only_themselves(make_cluster):
    cluster = make_cluster(7)
    _, _, broken, crashing, dies, freezes, cut_off = cluster
    faults = {dies: dies.kill, freezes: freezes.freeze, cut_off: cut_off.link.cut}
    slow = "open('/run/importing', 'w').close(); import time; time.sleep(600)"
    torches = {
        broken: "raise ImportError('libcudnn.so.9: cannot open')",
        crashing: "import os; os.kill(os.getpid(), 9)",
    }
    for host, source in {**torches, **dict.fromkeys(faults, slow)}.items():
        host.write("/run/site/torch/__init__.py", source)
        host.set_env(PYTHONPATH="/run/site")
    with started(cluster, *TIMEOUT) as process:
        for host, fault in faults.items():
            wait_until(host.path("/run/importing").exists, f"the import on {host}")
            fault()
        run = result(process)
    assert {host for found in run.findings if found["status"] != "warn" for host in found["hosts"]} == {
        host.name for host in (*torches, *faults)
    }, run
    assert all(blamed(run)[host.name] == {"host-lost"} for host in faults), run
    assert "libcudnn.so.9" in words_on(run, broken.name)
    assert "SIGKILL" in words_on(run, crashing.name)
    assert {"h1", "h2"} in measured_together(run)
    freezes.thaw()
    cut_off.link.restore()
    assert cluster.leftovers(60) == {}
