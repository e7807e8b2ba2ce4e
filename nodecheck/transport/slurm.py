"""`--transport slurm`: an srun step in the job, so that the job's own cgroup, binding and limits are judged.

srun copies one stdin to all tasks, and a dead node can stop that for the others in two ways (src/api/step_io.c):

- It reads no stdin until every node has started its task. So a step begins with a roll call. If some do not answer,
  the step is made again of those that did, and each of the others gets a step of its own.
- It has 1024 buffers of 1 KiB, and frees one only when every node has taken it. So after a node dies, that much can
  still be sent. A step has few enough nodes, and lines are gathered into few enough writes, for a run to fit.
"""

import os
import re
import shlex
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from nodecheck.errors import InputError
from nodecheck.options import Access, Host
from nodecheck.transport.base import Launch, Listener, Obstacle
from nodecheck.transport.command import SHELL
from nodecheck.transport.pipes import Child, Pipes
from nodecheck.transport.slurm_job import allocated_hosts, devices_by_node, srun_command, srun_environment
from nodecheck.words import fold

NODES_A_STEP = 32
ROLL_CALL_SECONDS = 3.0  # from the last answer
GATHER_SECONDS = 0.01

# `cat`: a task that ended would hold srun's buffers as a dead node does.
_TASK = 'printf "\\n%s\\n" "$1 $SLURMD_NODENAME"; /bin/sh -c "$2"; exec cat >/dev/null'
_LABELLED = re.compile(rb" *(\d+): (.*)", re.DOTALL)


@dataclass(eq=False)
class _Step:
    nodes: set[str]  # but for those given up
    devices: str
    unsent: list[bytes]
    child: Child = field(init=False)
    present: dict[bytes, str] = field(default_factory=dict)  # by task number
    absent: set[str] = field(default_factory=set)
    held: list[tuple[bytes, str]] = field(default_factory=list)  # what was heard during the roll call
    deadline: float = float("inf")


class SlurmTransport:
    shared = True

    def __init__(self, access: Access) -> None:
        self._timeout = access.timeout
        self._steps: set[_Step] = set()
        self._step_of: dict[str, _Step] = {}
        self._lock = threading.RLock()  # never held while the listener is called, since that calls `send`
        self._closed = threading.Event()

    def describe(self, hosts: Sequence[Host]) -> list[str]:
        return [shlex.join([*srun_command([host.name for host in hosts[:NODES_A_STEP]]), SHELL])]

    def open(self, hosts: Sequence[Host], launch: Launch, listener: Listener) -> None:
        allocated = {host.name for host in allocated_hosts(self._timeout)}
        if strangers := [host.name for host in hosts if host.name not in allocated]:
            raise InputError(f"{fold(strangers)}: not in this Slurm job, which has {fold(allocated)}")
        devices = devices_by_node(self._timeout)
        self._listener, self._pipes = listener, Pipes()
        self._answer = b"present-%s" % launch.token[::-1]
        self._task = [SHELL, "-c", _TASK, "nodecheck", self._answer.decode(), launch.script('"$SLURMD_NODENAME"')]
        self._environment = srun_environment(os.environ, len(allocated))
        alike = defaultdict(list)
        for host in hosts:
            listener.started(host.name)
            if host.name in devices:
                alike[devices[host.name]].append(host.name)
            else:
                listener.ended(host.name, "Slurm has taken it out of the job", "down")
        for kind, nodes in alike.items():
            for first in range(0, len(nodes), NODES_A_STEP):
                self._start(_Step(set(nodes[first : first + NODES_A_STEP]), kind, []))
        threading.Thread(target=self._tend, name="slurm", daemon=True).start()

    def send(self, host: str | None, line: bytes) -> None:
        with self._lock:
            for step in self._steps if host is None else filter(None, [self._step_of.get(host)]):
                step.unsent.append(line)

    def drop(self, host: str) -> None:
        with self._lock:
            if step := self._step_of.pop(host, None):
                step.nodes.discard(host)
                if not step.nodes:
                    self._retire(step)

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            for step in [step for step in self._steps if step.absent]:
                self._retire(step)
            self._flush()
        self._pipes.close()

    def _start(self, step: _Step) -> None:
        command = [*srun_command(sorted(step.nodes), step.devices), *self._task]
        step.child = Child(command, partial(self._hear, step), partial(self._end, step), self._environment)
        with self._lock:
            step.absent = set(step.nodes)
            self._steps.add(step)
            self._step_of.update(dict.fromkeys(step.nodes, step))
        self._pipes.start(step.child)

    def _retire(self, step: _Step) -> None:
        self._steps.discard(step)
        self._pipes.end(step.child)

    def _hear(self, step: _Step, line: bytes) -> None:
        if not (labelled := _LABELLED.fullmatch(line)):
            return
        task, text = labelled.groups()
        word, _, name = text.partition(b" ")
        with self._lock:
            if step not in self._steps:
                return
            answers = word == self._answer and (node := name.decode(errors="replace")) in step.absent
            if answers:
                step.present[task] = node
                step.absent.remove(node)
                step.deadline = time.monotonic() + min(ROLL_CALL_SECONDS, self._timeout / 3)
            elif task in step.present:
                step.held.append((text, step.present[task]))
            complete = not step.absent
            heard, step.held = (step.held, []) if complete else ([], step.held)
        if answers and complete:
            for node in step.present.values():
                self._listener.started(node)
        elif answers:
            self._listener.postponed(node)  # it is not to blame for the wait
        for text, node in heard:
            self._listener.heard(text, node)

    def _end(self, step: _Step, status: int, errors: str) -> None:
        if step.absent and len(step.absent) + len(step.present) > 1:
            self._split(step)
        elif step in self._steps:
            reasons = [line.removeprefix("srun: error: ") for line in errors.strip().splitlines()]
            launches = [reason for reason in reasons if reason.startswith("Task launch")]
            obstacle: Obstacle = "down" if launches else "login-failed"
            detail = (launches or reasons or [f"it ended with status {status}"])[-1]
            for node in list(step.nodes):
                self._listener.ended(node, f"srun: {detail}", obstacle)

    def _split(self, step: _Step) -> None:
        with self._lock:
            if step not in self._steps or not step.absent or self._closed.is_set():
                return
            self._retire(step)
            present = step.nodes - step.absent
            for nodes in filter(None, [set(present), *({node} for node in step.nodes & step.absent)]):
                self._start(_Step(nodes, step.devices, list(step.unsent)))
        for node in present:
            self._listener.started(node)

    def _flush(self) -> None:
        for step in self._steps:
            if step.unsent and not step.absent:
                self._pipes.write(step.child, b"".join(step.unsent))
                step.unsent.clear()

    def _tend(self) -> None:
        while not self._closed.wait(GATHER_SECONDS):
            with self._lock:
                self._flush()
                overdue = [step for step in self._steps if step.absent and time.monotonic() > step.deadline]
            for step in overdue:
                self._split(step)
