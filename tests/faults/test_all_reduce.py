"""Faults in the middle of a measurement."""

import pytest

from tests.cluster import wait_until
from tests.faults.runs import blamed, measured_together, result, started, wait_for_all_reduce, words_on

TIMEOUT = ("--timeout", "20")


@pytest.mark.parametrize(
    ("phase", "faults"),
    [
        ("Connecting", {"h1": "freezes", "h2": "is cut off", "h3": "dies"}),
        ("all_reduce in pairs", {"h1": "is cut off", "h3": "dies", "h5": "freezes"}),
        ("all_reduce over", {"h1": "freezes", "h2": "is cut off"}),
        ("all_reduce over", {"h1": "dies"}),
    ],
    ids=["sockets", "pairs", "all-silent", "all-dies"],
)
def test_hosts_that_go_are_named_and_the_rest_are_measured(make_cluster, phase, faults):
    """h1 has rank 0. No host holds a rendezvous store: its keys go through the session."""
    cluster = make_cluster(len(faults) + 2, mbit=100)
    victims = [cluster[name] for name in faults]
    with started(cluster, *TIMEOUT) as process:
        assert any(phase in line for line in process.stderr)
        if "all_reduce" in phase:
            wait_for_all_reduce(victims[0])
        for host in victims:
            {"dies": host.kill, "freezes": host.freeze, "is cut off": host.link.cut}[faults[host.name]]()
        run = result(process)
    assert (run.status, blamed(run)) == (1, {name: {"host-lost"} for name in faults}), run
    assert set(cluster.names) - set(faults) in measured_together(run), run
    for host in victims:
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
