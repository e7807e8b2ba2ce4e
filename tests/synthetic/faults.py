"""Judge a synthetic cluster in which one host has a fault."""

from functools import cache

from tests.judging import case_of, judged
from tests.synthetic import facts_of, servers


def report_with(fault, server=servers.hgx_h100, size=1, root=False, shape=None, expected=None):
    """The whole catalogue's report, with `fault(machine)` done to the last host."""
    hosts = dict([*(_healthy(server, number, root) for number in range(1, size)), _host(server, size, root, fault)])
    return judged(case_of(hosts, *filter(None, (shape, expected))))


def _host(server, number, root, fault):
    machine = server(number)
    if root:
        machine.user = 0
    fault(machine)
    return machine.name, facts_of(machine)


@cache
def _healthy(server, number, root):
    return _host(server, number, root, nothing)


def only_problem(fault, server=servers.hgx_h100, size=3, **settings):
    """The one finding that a fault gives. It must name the faulty host alone, and come with a fix."""
    problems = report_with(fault, server, size, **settings).problems
    assert len(problems) == 1, [(found.check, found.message) for found in problems]
    assert problems[0].hosts == [f"gpu{size:02d}"]
    assert problems[0].advice
    return problems[0]


def verdict(finding):
    return finding.status, finding.cause, finding.subject


def outcome(report, check):
    """The status and message of a check that said one thing."""
    (found,) = (found for found in report.findings if found.check == check)
    return found.status, found.message


def answering(index, *arguments, **answers):
    """A fault: NVML gives these answers for one GPU."""
    return lambda machine: machine.gpus[index].answer(*arguments, **answers)


def logging(*lines, age=60):
    """A fault: the kernel logged these lines. `{gpu3}` is that GPU's address as an Xid writes it."""

    def fault(machine):
        addresses = {f"gpu{index}": gpu.address[:-2] for index, gpu in enumerate(machine.gpus)}
        for line in lines:
            machine.log(line.format(**addresses), age)

    return fault


def nothing(machine):
    """No fault."""
