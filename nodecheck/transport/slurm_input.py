"""The input of one srun step, which keeps flowing when one of its nodes dies.

srun copies its stdin to all tasks through 1024 buffers of 1 KiB, and frees a buffer only when every node has taken it
(src/api/step_io.c). A dead node would soon stop the input of all. So we never send far ahead of the node that has been
silent longest. If it stays silent, each of the others is fed from then on by a small step of its own.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable
from math import ceil

from nodecheck.transport.pipes import Child, Pipes

BUFFER_BYTES = 1024
WINDOW = 450  # buffers; under half of srun's, as a node may speak with one window still unread
PING = b"* ping\n"  # every node answers it


class StepInput:
    """`feed` gives the command that writes its stdin to one node's script. Not for several threads at once."""

    def __init__(
        self, pipes: Pipes, step: Child, nodes: Iterable[str], feed: Callable[[str], Child], patience: float
    ) -> None:
        self._pipes, self._step, self._feed, self._patience = pipes, step, feed, patience
        self._unsent: deque[tuple[str | None, bytes]] = deque()
        self._sent = 0  # buffers
        self._heard_at = dict.fromkeys(nodes, 0)  # how many had been sent when each node last spoke
        self._blocked_since: float | None = None
        self._queues: dict[str, list[bytes]] = {node: [] for node in self._heard_at}  # of nodes not given up
        self._feeds: dict[str, Child] = {}

    def add(self, lines: Iterable[tuple[str | None, bytes]]) -> None:
        self._unsent += lines

    def heard(self, node: str) -> None:
        self._heard_at[node] = self._sent

    def drop(self, node: str) -> None:
        self._queues.pop(node, None)
        if node in self._feeds:
            self._pipes.end(self._feeds.pop(node))

    def flush(self) -> None:
        if self._blocked_since and time.monotonic() > self._blocked_since + self._patience:
            self._send_to_each()
        elif self._unsent:
            self._send_to_all()

    def _send_to_all(self) -> None:
        ahead = self._sent - min(self._heard_at.values())
        data = bytearray()
        while self._unsent:
            line = self._unsent[0][1]
            if (data or ahead) and len(data) + len(line) > (WINDOW - ahead) * BUFFER_BYTES:
                break
            data += self._unsent.popleft()[1]
        if data:
            self._blocked_since = None
        elif not self._blocked_since:
            self._blocked_since = time.monotonic()
            data += PING
        if data:
            self._pipes.write(self._step, bytes(data))
            self._sent += ceil(len(data) / BUFFER_BYTES)

    def _send_to_each(self) -> None:
        while self._unsent:
            address, line = self._unsent.popleft()
            for node in self._queues.keys() & {address} if address else self._queues:
                self._queues[node].append(line)
        for node, queue in self._queues.items():
            # Once it has answered the ping, nothing more is on its way to it by the shared stdin.
            if queue and self._heard_at[node] == self._sent:
                if node not in self._feeds:
                    self._feeds[node] = self._feed(node)
                    self._pipes.start(self._feeds[node])
                self._pipes.write(self._feeds[node], b"".join(queue))
                queue.clear()
