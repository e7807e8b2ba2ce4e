"""known_hosts as OpenSSH reads it. paramiko's own reader knows no patterns, and stops at a line with a marker."""

import hmac
from base64 import b64decode
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    marker: str  # "", "@revoked" or "@cert-authority"
    names: str
    kind: str
    key: str


def read_entries(paths: Iterable[str]) -> Iterator[Entry]:
    for path in paths:
        try:
            lines = Path(path).read_text(encoding="utf-8-sig", errors="replace").splitlines()
        except OSError:
            continue
        for words in map(str.split, lines):
            marker = words.pop(0) if words and words[0].startswith("@") else ""
            if len(words) >= 3 and not words[0].startswith("#"):
                yield Entry(marker, *words[:3])


def entry_name(address: str, port: int) -> str:
    return address.lower() if port == 22 else f"[{address.lower()}]:{port}"


def is_for(entry: Entry, name: str) -> bool:
    if entry.names.startswith("|1|"):
        try:
            salt, digest = map(b64decode, entry.names.split("|")[2:])
        except ValueError:
            return False
        return hmac.digest(salt, name.encode(), "sha1") == digest
    matching = [pattern for pattern in entry.names.lower().split(",") if _matches(name, pattern.removeprefix("!"))]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _matches(name: str, pattern: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return name == pattern
    return fnmatchcase(name, pattern.replace("[", "[[]"))
