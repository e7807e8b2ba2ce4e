"""Runs that a test interferes with, and what it asks of their reports."""

import contextlib
import subprocess

from tests.cluster import NODECHECK, Run

QUICK = ("--level", "quick")
LOGIN_ONLY = (*QUICK, "--only", "host.reach")
NEVER = "/run/never"
TRANSPORTS = ("ssh", "paramiko")


@contextlib.contextmanager
def started(cluster, *arguments):
    command = [*NODECHECK, "run", "--hosts", cluster.hostfile, "--format", "json", *arguments]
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
