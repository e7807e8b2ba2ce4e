"""--wrap and --via with a wrapper that changes what the node sees: own mounts, a small /dev/shm, one CPU."""

import os

import pytest

from tests.faults.runs import QUICK, blamed, passed

CONTAINER = f"""#!/bin/sh
exec unshare --mount taskset -c {min(getattr(os, "sched_getaffinity", lambda _: [0])(0))} \\
    sh -c 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"' sh "$@"
"""
WRAPPED = {"shm-too-small", "cpu-binding"}


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    cluster = make_module_cluster(2, needs=["tcsh"])
    cluster["h2"].set_shell("tcsh")
    for host in cluster:
        host.write("/run/container", CONTAINER, 0o755)
        cluster.controller.write(f"/run/enter/{host.name}", f'#!/bin/sh\nexec nsenter -at {host.pid} "$@"\n', 0o755)
    return cluster


@pytest.mark.parametrize(
    "way",
    [
        ("--wrap", "/run/container"),
        ("--wrap", "env 'A=b c' /run/container", "--transport", "paramiko"),
        ("--via", "/run/enter/{host} /run/container"),  # runs its words, as kubectl exec does
        ("--via", "ssh {host}", "--wrap", "/run/container"),  # hands its words to a shell
    ],
    ids=["wrap", "wrap-paramiko", "via-exec", "via-shell"],
)
def test_what_is_judged_is_what_the_wrapper_shows(cluster, way):
    run = cluster.check(*QUICK, "--workers", "4", *way)
    assert {(cause, host) for cause in WRAPPED for host in cluster.names} <= run.problems, run
    assert cluster.leftovers() == {}


def test_without_the_wrapper_the_same_hosts_show_neither(cluster):
    assert WRAPPED.isdisjoint(cause for cause, _ in cluster.check(*QUICK, "--workers", "4").problems)


def test_a_wrapper_that_fails_on_one_host(cluster):
    cluster["h1"].write("/run/only-here", CONTAINER, 0o755)
    run = cluster.check(*QUICK, "--wrap", "/run/only-here")
    assert (blamed(run)["h2"], passed(run, "host.reach")) == ({"wrapper-failed"}, {"h1"}), run
