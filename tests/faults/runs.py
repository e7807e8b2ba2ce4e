"""Runs that a test interferes with, and what it asks of their reports."""

import contextlib
import subprocess
from pathlib import Path

from tests.cluster import NODECHECK, Run, wait_until

QUICK = ("--level", "quick")
LOGIN_ONLY = (*QUICK, "--only", "host.reach")
NEVER = "/run/never"
SYSFS_FILE = "/sys/class/net/eth0/mtu"
TRANSPORTS = ("ssh", "paramiko")


@contextlib.contextmanager
def started(cluster, *arguments, hosts=None, program=NODECHECK):
    where = ["-w", hosts] if hosts else ["--hosts", cluster.hostfile]
    command = [*program, "run", *where, "--format", "json", *arguments]
    with cluster.controller.popen(command) as process:
        try:
            yield process
        finally:
            process.kill()


def result(process: subprocess.Popen, seconds=120) -> Run:
    stdout, stderr = process.communicate(timeout=seconds)
    assert "Traceback" not in stderr, stderr
    return Run(process.returncode, stdout, stderr)


def blamed(run, status="fail"):
    """Each host with a finding of that status, and its causes."""
    causes = {}
    for finding in run.findings:
        for host in finding["hosts"] if finding["status"] == status else ():
            causes.setdefault(host, set()).add(finding["cause"])
    return causes


def passed(run, check):
    findings = run.report["findings"]
    return {
        host for found in findings if (found["check"], found["status"]) == (check, "pass") for host in found["hosts"]
    }


def words_on(run, host):
    """All that the report holds against a host."""
    findings = [found for found in run.findings if host in found["hosts"]]
    return "\n".join(text for found in findings for text in (found["message"], found["advice"], *found["evidence"]))


def block_reads(host, path):
    """Make every read of a file wait for ever."""
    host.run(f"mkfifo {NEVER}; mount --bind {NEVER} {path}")


def wait_for_all_reduce(host):
    """Until the host's ranks are sending: nothing else of a run moves megabytes."""

    def sent():
        lines = Path(f"/proc/{host.pid}/net/dev").read_text().splitlines()
        return next(int(line.split()[9]) for line in lines if line.split()[0] == "eth0:")

    before = sent()
    wait_until(lambda: sent() - before > 1 << 20, f"an all_reduce on {host}", 90)


def measured_together(run):
    return [set(found["hosts"]) for found in run.report["measurements"] if found["name"] == "all_reduce"]
