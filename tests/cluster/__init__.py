"""A cluster on one machine: real sshd on hosts in their own namespaces, joined by links that can be shaped and cut.

    with Cluster(4, mbit=400) as cluster:           # in a test: cluster = make_cluster(4, mbit=400)
        cluster["h3"].link.shape(100)
        run = cluster.check("--level", "standard")  # nodecheck run --hosts FILE --format json ...
        assert (run.status, run.problems) == (1, {("host-slow", "h3")}), run
        assert cluster.leftovers() == {}

Commands
    cluster.check(...)              a run on all hosts (or `hosts=`): .status, .report, .findings, .problems
    cluster.nodecheck("job", ...)   any command line, on the controller: a CompletedProcess
    cluster.controller.run(argv)    any program, or a line for bash; `host.run` likewise
    cluster.controller.popen([*NODECHECK, "run", "--hosts", cluster.hostfile])   its pid is nodecheck's own

Network faults                      Host faults
    host.link.shape(mbit)               host.stop_sshd(), host.start_sshd(Port=2222, MaxStartups="2")
    host.link.cut(), .restore()         host.freeze(), .thaw(), .kill()
    host.link.set_mtu(9000)             host.set_env(NCCL_DEBUG="INFO"), .set_shell("tcsh"), .set_banner(text)
    cluster.slow_path(a, b, mbit)       host.add_user("alice"), .name_on_loopback()
    cluster.black_hole(host)            host.write("/etc/nccl.conf", text), host.write(host.home / ".bashrc", text)
    cluster.add_network(mbit=1000)      host.run("mount -o remount,size=1m /dev/shm")
    host.firewall(), .add_decoy()       cluster.forget_host_key(host)

Each host has its own name, network, processes, /etc, /run, /tmp, /var/tmp, /dev/shm and home; the rest of the file
system is this machine's. Nothing can leave the cluster. Its namespaces have no names and end with the process that
made them, however that ends, so any number of clusters can run at once. It needs root, and no pytest.
"""

from tests.cluster.cluster import NODECHECK, Cluster, Run, why_unavailable
from tests.cluster.host import Host
from tests.cluster.machine import wait_until

__all__ = ["NODECHECK", "Cluster", "Host", "Run", "wait_until", "why_unavailable"]
