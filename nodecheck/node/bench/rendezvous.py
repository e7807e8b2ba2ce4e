"""A store for torch.distributed whose keys travel through the login node.

A TCP store would be one more thing that a firewall, NAT or a dead host can break, and its failure would hide the
fault that is looked for. Here a rank runs in a thread, and the login node polls it for what it set and what it awaits.
"""

from __future__ import annotations

import threading
from typing import Any, Callable, Generic, Iterable, TypeVar

T = TypeVar("T")


class Rendezvous(Generic[T]):
    """Runs `work(store)` in a thread."""

    def __init__(self, work: Callable[[Any], T]) -> None:
        self.result: T | None = None
        self._error: BaseException | None = None
        self._changed = threading.Condition()
        self._keys: dict[str, bytes] = {}
        self._news: dict[str, bytes] = {}
        self._awaited: list[str] = []
        self._store = _torch_store(self)  # torch's C++ side does not keep the Python object alive
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def exchange(self, keys: dict[str, bytes]) -> tuple[dict[str, bytes], list[str]]:
        """Take the peers' keys. Return, once there is any or the work is done, the new keys and the missing ones."""
        with self._changed:
            self._keys.update(keys)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._news or self._missing() or self._error or self.result is not None)
            if self._error:
                raise self._error
            news, self._news = self._news, {}
            return news, self._missing()

    def set(self, key: str, value: bytes) -> None:
        with self._changed:
            self._keys[key] = self._news[key] = value
            self._changed.notify_all()

    def get(self, keys: Iterable[str]) -> list[bytes]:
        with self._changed:
            self._awaited = list(keys)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._missing())
            return [self._keys[key] for key in self._awaited]

    def has(self, keys: Iterable[str]) -> bool:
        return all(key in self._keys for key in keys)

    def _missing(self) -> list[str]:
        return [key for key in self._awaited if key not in self._keys]

    def _run(self, work: Callable[[Any], T]) -> None:
        try:
            self.result = work(self._store)
        except BaseException as error:
            self._error = error
        with self._changed:
            self._changed.notify_all()


def _torch_store(rendezvous: Rendezvous[Any]) -> Any:
    from torch.distributed import Store

    class Relayed(Store):  # type: ignore[misc]
        def set(self, key: str, value: bytes) -> None:
            rendezvous.set(key, value)

        def get(self, key: str) -> bytes:
            return rendezvous.get([key])[0]

        def wait(self, keys: list[str], timeout: object = None) -> None:
            rendezvous.get(keys)

        def check(self, keys: list[str]) -> bool:
            return rendezvous.has(keys)

        def clone(self) -> Any:
            return self

    return Relayed()
