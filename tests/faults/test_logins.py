"""Healthy hosts with awkward logins: none of it may show in the report, and nothing may be left."""

from pathlib import Path

import pytest

from tests.faults.runs import QUICK, TRANSPORTS, blamed, passed, result, started

SECRET = "hf_never_in_a_report"
CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    cluster = make_module_cluster(7, needs=["tcsh", "fish"])
    chatty, csh, fish, homeless, read_only, ordinary, unshared = cluster
    chatty.set_banner("Permission denied (publickey) to strangers\n")
    chatty.write(chatty.home / ".bashrc", "env; set -x; sleep 1.5; printf '\\033[31m{\\377 no newline'\n")
    chatty.set_env(HF_TOKEN=SECRET, WANDB_API_KEY=SECRET, AWS_SECRET_ACCESS_KEY=SECRET)
    csh.set_shell("tcsh")
    csh.write(csh.home / ".cshrc", "echo Welcome\n")
    fish.set_shell("fish")
    fish.run(f"mount --bind -o ro {fish.home} {fish.home}")  # or fish itself makes folders there
    homeless.run(f"rmdir {homeless.home}")
    read_only.run(f"mount --bind -o ro {read_only.home} {read_only.home}")
    ordinary.add_user("alice")
    unshared.run(f"mount -t tmpfs tmpfs {CHECKOUT}")
    cluster.hostfile.write_text(cluster.hostfile.read_text().replace(ordinary.name, f"alice@{ordinary.name}"))
    return cluster


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_banners_profiles_shells_homes_and_users_change_nothing(cluster, transport):
    run = cluster.check(*QUICK, "--transport", transport)
    assert (run.status, blamed(run), blamed(run, "unknown")) == (0, {}, {}), run
    assert len(passed(run, "host.reach")) == 7
    assert SECRET not in run.stdout + run.stderr
    assert cluster.leftovers() == {}


def test_a_full_tmp_does_not_stop_the_checks(make_cluster):
    cluster = make_cluster(1)
    cluster["h1"].run("mount -t tmpfs -o size=4k tmpfs /tmp; head -c 4096 /dev/zero >/tmp/full")
    run = cluster.check(*QUICK)
    assert passed(run, "host.reach") == {"h1"}
    assert blamed(run, "unknown") == {}, run
    assert cluster.leftovers(0.5) == {"h1": ["/tmp/full"]}


def test_two_runs_at_once_do_not_meet(make_cluster):
    cluster = make_cluster(2)
    with started(cluster) as one, started(cluster) as other:
        runs = result(one), result(other)
    for run in runs:
        assert run.status == 0, run
        assert any(measured["name"] == "all_reduce" for measured in run.report["measurements"])
    assert cluster.leftovers() == {}
