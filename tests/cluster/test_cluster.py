"""The test cluster really has the faults that other tests rely on."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster import wait_until

SINK = """
import socket
server = socket.create_server(("", 5000))
print(flush=True)
while True:
    peer, _ = server.accept()
    while peer.recv(1 << 20): pass
    peer.close()
"""
SEND = """
import socket, sys, time
size, peer = int(sys.argv[2]), socket.create_connection((sys.argv[1], 5000), timeout=1.5)
start = time.monotonic()
peer.sendall(bytes(size)); peer.shutdown(socket.SHUT_WR); peer.recv(1)
print(size * 8e-6 / (time.monotonic() - start))
"""


def ssh(cluster, target, command="hostname", *options):
    argv = ["ssh", "-oBatchMode=yes", "-oConnectTimeout=2", *options, target, command]
    return cluster.controller.run(argv, check=False)


def listen(host):
    host.popen([sys.executable, "-c", SINK]).stdout.readline()


def mbit(source, address, size):
    """The rate of one transfer; 0 if it fails."""
    return float(source.run([sys.executable, "-c", SEND, address, size], check=False).stdout or 0)


def test_logins_see_the_hosts_own_settings(make_cluster):
    cluster = make_cluster(2, needs=["tcsh"])
    h1, h2 = cluster
    h1.set_env(GREETING='a "b" \\c')
    h1.set_banner("Keep out\n")
    h1.set_shell("tcsh")
    h2.add_user("alice")
    h2.start_sshd(Port=2222)
    login = ssh(cluster, "h1", "printenv GREETING; echo $shell:t")
    assert (login.stdout, login.stderr) == ('a "b" \\c\ntcsh\n', "Keep out\n")
    assert ssh(cluster, "alice@h2", f"{sys.executable} -c 'print(1)'; whoami", "-p2222").stdout == "1\nalice\n"
    cluster.forget_host_key(h1)
    assert "Host key verification failed" in ssh(cluster, "h1").stderr


def test_hosts_stop_freeze_die_and_come_back(cluster):
    h1, h2, h3, h4 = cluster
    h1.stop_sshd()
    h2.freeze()
    h3.link.cut()
    h4.kill()
    logins = cluster.each(lambda host: ssh(cluster, host.name))
    assert [login.returncode for login in logins] == [255] * 4
    assert "refused" in logins[0].stderr
    assert "banner exchange" in logins[1].stderr
    h1.start_sshd()
    h2.thaw()
    h3.link.restore()
    wait_until(lambda: [ssh(cluster, host.name).stdout for host in (h1, h2, h3)] == ["h1\n", "h2\n", "h3\n"], "logins")


def test_leftovers_are_listed_by_host(make_cluster):
    cluster = make_cluster(2)
    assert cluster.leftovers() == {}
    ssh(cluster, "h2", "touch /tmp/a /dev/shm/b ~/c; sleep 99 >/dev/null 2>&1 &")
    expected = {"h2": ["sleep 99", "/dev/shm/b", "/run/home/root/c", "/tmp/a"]}
    wait_until(lambda: cluster.leftovers(0) == expected, "exactly these leftovers")


def test_the_real_machines_files_cannot_be_written(make_cluster):
    with pytest.raises(ValueError, match="shared with the real machine"):
        make_cluster(1)["h1"].write("/usr/local/bin/python3", "")


def test_firewall_and_black_hole_drop_only_what_they_should(cluster):
    h1, h2, h3, h4 = cluster
    cluster.each(listen)
    h2.firewall()
    cluster.black_hole(h3)
    assert not mbit(h1, "h2", 100)
    assert ssh(cluster, "h2").stdout == "h2\n"
    assert mbit(h1, "h3", 100)
    assert not mbit(h1, "h3", 64_000)
    assert mbit(h1, h4.name, 64_000)


def test_decoy_and_loopback_name(make_cluster):
    (h1,) = make_cluster(1)
    h1.add_decoy()
    h1.name_on_loopback()
    assert h1.run("ls /sys/class/net; hostname -i").stdout.split() == ["docker0", "eth0", "lo", "127.0.1.1"]


@pytest.mark.alone
def test_links_paths_and_networks_carry_their_rates(make_cluster):
    cluster = make_cluster(3, mbit=200)
    h1, h2, h3 = cluster
    cluster.each(listen)
    cluster.slow_path(h1, h3, 80)
    cluster.add_network(mbit=400)
    assert mbit(h1, "h2", 8_000_000) == pytest.approx(200, rel=0.2)
    assert mbit(h1, "h3", 4_000_000) == pytest.approx(80, rel=0.2)
    assert mbit(h1, h2.links[1].address, 16_000_000) == pytest.approx(400, rel=0.2)


@pytest.mark.usefixtures("make_cluster")
def test_a_cluster_ends_when_its_maker_is_killed(tmp_path):
    script = "from tests.cluster import Cluster; c = Cluster(1); c['h1'].freeze(); print(c['h1'].pid); input()"
    with subprocess.Popen(
        [sys.executable, "-uc", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TMPDIR": str(tmp_path)},
    ) as maker:
        first_process = Path("/proc", maker.stdout.readline().decode().strip(), "ns/net")
        assert first_process.exists()
        maker.send_signal(signal.SIGKILL)
    wait_until(lambda: not first_process.exists(), "the host to end")
