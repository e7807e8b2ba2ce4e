"""Child processes and their pipes, any number of them on one thread."""

import os
import selectors
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO

from nodecheck.transport.base import LineSplitter

ERROR_BYTES = 1 << 13
GRACE_SECONDS = 3.0  # from the close of stdin to SIGTERM; a supervisor needs up to two


@dataclass(eq=False)
class Child:
    """A command to run. `on_end` gets its exit status and the end of its stderr, after its last line."""

    command: Sequence[str]
    on_line: Callable[[bytes], None]
    on_end: Callable[[int, str], None]
    env: Mapping[str, str] | None = None
    name: str | None = None  # its argv[0], if that is not the program


@dataclass(eq=False)
class _Running:
    child: Child
    process: subprocess.Popen[bytes]
    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]
    unsent: deque[memoryview] = field(default_factory=deque)
    lines: LineSplitter = field(default_factory=LineSplitter)
    errors: bytes = b""
    signals: list[tuple[float, signal.Signals]] = field(default_factory=list)  # when to send which


class Pipes:
    """Only `catch_up` and `close` block. All may be called from any thread. Callbacks run on the pump's thread."""

    def __init__(self) -> None:
        self._running: dict[Child, _Running] = {}
        self._ending: set[_Running] = set()
        self._tasks: deque[Callable[[], None]] = deque()
        self._closing = False
        self._selector = selectors.DefaultSelector()
        self._bell, self._ringer = (open(fd, mode, 0) for fd, mode in zip(os.pipe(), ("rb", "wb"), strict=True))  # noqa: SIM115
        os.set_blocking(self._ringer.fileno(), False)
        self._selector.register(self._bell, selectors.EVENT_READ, partial(self._bell.read, 1 << 16))
        self._thread = threading.Thread(target=self._pump, name="pipes", daemon=True)
        self._thread.start()

    def start(self, child: Child) -> None:
        self._later(partial(self._start, child))

    def write(self, child: Child, *data: bytes) -> None:
        self._later(partial(self._queue, child, data))

    def end(self, child: Child, grace: float = 0.0) -> None:
        """Close its stdin and, if it is still there after `grace` seconds, end it and its process group."""
        self._later(partial(self._end, child, grace))

    def catch_up(self) -> None:
        """Wait until the pump has looked at all pipes, and done all that was asked before."""
        done = threading.Event()
        self._later(done.set)
        while not (done.wait(1) or self._closing):
            pass

    def close(self) -> None:
        self._later(self._end_all)
        self._thread.join(GRACE_SECONDS + 3)

    def _later(self, task: Callable[[], None]) -> None:
        self._tasks.append(task)
        with suppress(OSError, ValueError):  # closed already
            self._ringer.write(b".")

    def _pump(self) -> None:
        with self._selector, self._bell, self._ringer:
            while self._running or not self._closing:
                for key, _ in self._selector.select(0.005 if self._ending else None):
                    key.data()
                while self._tasks:
                    self._tasks.popleft()()
                for running in list(self._ending):
                    self._see_out(running)

    def _start(self, child: Child) -> None:
        if self._closing:
            return
        pipe = subprocess.PIPE
        try:
            # Its own session: no terminal to prompt on, and Ctrl-C reaches only us.
            process = subprocess.Popen(
                [child.name or child.command[0], *child.command[1:]],
                executable=child.command[0],
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                bufsize=0,
                env=child.env,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            child.on_end(127, f"cannot run {child.command[0]}: {getattr(error, 'strerror', error)}")
            return
        assert process.stdin and process.stdout and process.stderr
        running = self._running[child] = _Running(child, process, process.stdin, process.stdout, process.stderr)
        for stream in (running.stdin, running.stdout, running.stderr):
            os.set_blocking(stream.fileno(), False)
        self._selector.register(running.stdout, selectors.EVENT_READ, partial(self._read_lines, running))
        self._selector.register(running.stderr, selectors.EVENT_READ, partial(self._read_errors, running))

    def _queue(self, child: Child, data: Sequence[bytes]) -> None:
        running = self._running.get(child)
        if running and not running.stdin.closed:
            if not running.unsent:
                self._selector.register(running.stdin, selectors.EVENT_WRITE, partial(self._write, running))
            running.unsent += map(memoryview, data)
            self._write(running)

    def _write(self, running: _Running) -> None:
        if running.stdin.closed:
            return
        try:
            while running.unsent:
                first = running.unsent[0]
                running.unsent[0] = first[os.write(running.stdin.fileno(), first) :]
                if not running.unsent[0]:
                    running.unsent.popleft()
            self._selector.unregister(running.stdin)
        except BlockingIOError:
            pass
        except OSError:
            self._shut(running.stdin)

    def _read_lines(self, running: _Running) -> None:
        data = self._read(running.stdout)
        if data is not None:
            for line in running.lines.feed(data):
                running.child.on_line(line)
            if not data:
                self._end(running.child, GRACE_SECONDS)

    def _read_errors(self, running: _Running) -> None:
        running.errors = (running.errors + (self._read(running.stderr) or b""))[-ERROR_BYTES:]

    def _read(self, stream: IO[bytes]) -> bytes | None:
        """What has come: empty at the end, None if nothing."""
        data: bytes | None = None if stream.closed else stream.read(1 << 16)
        if data == b"":
            self._shut(stream)
        return data

    def _shut(self, stream: IO[bytes]) -> None:
        if not stream.closed:
            with suppress(KeyError):
                self._selector.unregister(stream)
            stream.close()

    def _end(self, child: Child, grace: float) -> None:
        if running := self._running.get(child):
            self._shut(running.stdin)
            when = time.monotonic() + grace
            running.signals = sorted([*running.signals, (when, signal.SIGTERM), (when + 1, signal.SIGKILL)])
            self._ending.add(running)

    def _end_all(self) -> None:
        self._closing = True
        for child in self._running:
            self._end(child, GRACE_SECONDS)

    def _see_out(self, running: _Running) -> None:
        status = running.process.poll()
        if status is None:
            if running.signals and time.monotonic() >= running.signals[0][0]:
                with suppress(OSError):
                    os.killpg(running.process.pid, running.signals.pop(0)[1])
            return
        self._read_lines(running)
        self._read_errors(running)
        self._shut(running.stdout)
        self._shut(running.stderr)
        self._ending.discard(running)
        del self._running[running.child]
        running.child.on_end(status, running.errors.decode(errors="replace"))
