"""Hosts that cannot be reached: each gets its own cause, through either SSH transport, and the rest are checked."""

import sys
from contextlib import ExitStack

import pytest

from tests.faults.runs import QUICK, TRANSPORTS, blamed, measured_together, passed, result, started, words_on

EXPECTED = {
    "h2": ("host-down", "refuses connections"),
    "h3": ("host-silent", "never answered"),
    "h4": ("host-down", "down or cut off"),
    "h5": ("ssh-key-refused", "--identity"),
    "h6": ("ssh-host-key-unknown", "accept-new"),
    "h7": ("ssh-host-key-changed", "ssh-keygen -R"),
    "h8": ("python-missing", "--python"),
    "h9": ("host-answers-junk", "without end"),
    "h10": ("login-failed", "not available"),
    "h11": ("host-silent", "its Python never started"),
    "nowhere": ("host-down", "does not resolve"),
}


@pytest.fixture
def cluster(make_cluster):
    cluster = make_cluster(11)
    cluster["h2"].stop_sshd()
    cluster["h4"].link.cut()
    cluster["h5"].write("/etc/ssh/test_authorized_keys", "")
    cluster.forget_host_key(cluster["h6"])
    cluster["h7"].write("/etc/ssh/test_host_key", cluster.identity.read_text(), 0o600)
    cluster["h7"].start_sshd()
    cluster["h8"].run(
        f"for python in {sys.executable} {{/usr,/usr/local,$VIRTUAL_ENV,$CONDA_PREFIX}}/bin/python{{,3,3.?,3.??}}; do"
        " [ ! -x $python ] || mount --bind /dev/null $python; done"
    )
    cluster["h9"].write(cluster["h9"].home / ".bashrc", "yes\n")
    cluster["h10"].set_shell("/usr/sbin/nologin")
    cluster["h11"].write(
        "/run/site/sitecustomize.py", "import signal; signal.signal(15, signal.SIG_IGN); signal.pause()"
    )
    cluster["h11"].set_env(PYTHONPATH="/run/site")
    return cluster


def test_each_obstacle_has_its_own_finding(cluster):
    """Through both transports at once, so that the time-out is waited for once."""
    cluster["h3"].freeze()
    with ExitStack() as stack:
        commands = [(*QUICK, "--transport", transport, "--timeout", "12") for transport in TRANSPORTS]
        processes = [stack.enter_context(started(cluster, *words, hosts="h[1-11],nowhere")) for words in commands]
        runs = [result(process) for process in processes]
    cluster["h3"].thaw()
    for run in runs:
        assert (run.status, blamed(run)) == (1, {host: {cause} for host, (cause, _) in EXPECTED.items()}), run
        for host, (_, words) in EXPECTED.items():
            assert words in words_on(run, host)
        assert passed(run, "host.reach") == {"h1"}
        assert all(set(found["hosts"]) <= {"h1"} for found in run.report["findings"] if found["status"] == "pass")
    assert cluster.leftovers() == {}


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
