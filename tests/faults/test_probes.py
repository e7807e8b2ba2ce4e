"""Probes that hang or crash, and hosts that go while they run."""

import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.faults.runs import (
    NEVER,
    QUICK,
    SYSFS_FILE,
    TRANSPORTS,
    blamed,
    block_reads,
    passed,
    result,
    started,
    words_on,
)


def install_driver(host, body):
    """A libnvidia-ml whose first call does this."""
    source = f"int pause(void); int nvmlInitWithFlags(unsigned flags) {{ {body} }}"
    host.run("mkdir /run/lib; cc -x c -shared -fPIC -nostdlib -o /run/lib/libnvidia-ml.so.1 -", input=source)
    host.set_env(LD_LIBRARY_PATH="/run/lib")


def test_a_probe_that_hangs_or_crashes_costs_only_its_own_checks(make_cluster):
    cluster = make_cluster(4, needs=["cc"])
    install_driver(cluster["h1"], "for (;;) pause();")
    install_driver(cluster["h2"], "return *(volatile int *)0;")
    block_reads(cluster["h3"], SYSFS_FILE)
    run = cluster.check(*QUICK, "--timeout", "8")
    assert (run.status, blamed(run)) == (3, {}), run
    assert blamed(run, "unknown") == {host: {"probe-failed"} for host in ("h1", "h2", "h3")}
    assert "nvmlInit" in words_on(run, "h1")
    assert "SIGSEGV" in words_on(run, "h2")
    assert SYSFS_FILE in words_on(run, "h3")
    assert passed(run, "host.reach") == passed(run, "host.memory") == set(cluster.names)
    assert cluster.leftovers() == {}


@pytest.mark.skipif(not os.access("/dev/fuse", os.W_OK), reason="a process that cannot be killed needs /dev/fuse")
def test_a_process_that_cannot_be_killed_is_reported_and_not_waited_for(make_cluster):
    cluster = make_cluster(1)
    sick = cluster["h1"]
    with sick.popen([sys.executable, Path(__file__).with_name("dead_mount.py"), SYSFS_FILE]) as server:
        try:
            if server.stdout.readline() != "mounted\n":
                pytest.skip(f"no FUSE here: {server.stderr.read()}")
            run = cluster.check(*QUICK, "--timeout", "8")
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    assert (run.status, blamed(run)) == (1, {"h1": {"process-stuck"}}), run
    assert SYSFS_FILE in words_on(run, "h1")
    assert cluster.leftovers() == {}


def test_hosts_that_die_freeze_or_lose_their_link_while_probes_run(make_cluster):
    """Through both transports at once, so that the time-out is waited for once."""
    cluster = make_cluster(7)
    healthy, *sick = cluster
    groups = dict(zip(TRANSPORTS, (sick[:3], sick[3:]), strict=True))
    for host in sick:
        block_reads(host, SYSFS_FILE)
    with ExitStack() as stack:
        processes = []
        for transport, (dies, freezes, cut_off) in groups.items():
            hosts = f"{healthy},{dies},{freezes},{cut_off}"
            options = (*QUICK, "--timeout", "15", "--transport", transport)
            processes.append(stack.enter_context(started(cluster, *options, hosts=hosts)))
            for host, fault in {dies: dies.kill, freezes: freezes.freeze, cut_off: cut_off.link.cut}.items():
                stack.enter_context(host.path(NEVER).open("w"))  # returns once a probe reads
                fault()
        runs = [result(process) for process in processes]
    for run, (dies, freezes, cut_off) in zip(runs, groups.values(), strict=True):
        assert (run.status, blamed(run)) == (1, {host.name: {"host-lost"} for host in (dies, freezes, cut_off)}), run
        assert passed(run, "host.reach") == {healthy.name}
        freezes.thaw()
        cut_off.link.restore()
    assert cluster.leftovers(60) == {}
