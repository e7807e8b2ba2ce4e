"""Passwords, asked for on the terminal once for all hosts."""

import getpass
import termios
import threading
from collections.abc import Callable
from contextlib import suppress

TRIES = 3


class Prompts:
    def __init__(self) -> None:
        self._answers: dict[str, str | None] = {}
        self._lock = threading.Lock()
        self._settings = None
        with suppress(OSError, termios.error), open("/dev/tty") as terminal:
            self._settings = termios.tcgetattr(terminal)
        self.possible = self._settings is not None

    def ask(self, question: str, is_right: Callable[[str], bool]) -> str | None:
        """The answer that proved right. No other host gets one before that: a thousand typos would lock the account."""
        with self._lock:
            if question not in self._answers:
                self._answers[question] = None
                with suppress(EOFError):
                    answers = (getpass.getpass(question) for _ in range(TRIES))
                    self._answers[question] = next(filter(is_right, answers), None)
            return self._answers[question]

    def close(self) -> None:
        """Ctrl-C at a prompt, which is on another thread, would leave the echo off."""
        if self._settings and self._lock.locked():
            with suppress(OSError, termios.error), open("/dev/tty") as terminal:
                termios.tcsetattr(terminal, termios.TCSANOW, self._settings)
