"""Which host a reading is of, where its text does not say.

Files of different kinds describe one host, and combine. Files of the same kind describe several, and are told apart
by their names.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from nodecheck.case import UNNAMED
from nodecheck.knowledge.gpus import model_of
from nodecheck.node.facts import Fact
from nodecheck.node.facts.settings import Launch, Settings

# What people put in a file's name beside the host.
_TOPICS = re.compile(
    r"(?:^|[-_. ])(?:nvidia|smi|nvsmi|topo|topology|nvlink|status|errors|query|ibstat|ibstatus|ibv|devinfo|ibdev2netdev"
    r"|show|gids|lspci|vv+|dmesg|kern|kernel|syslog|journal|env|nccl|out|output|txt|log|xml|md|sh|gz|[a-z])(?=$|[-_. ])",
    re.IGNORECASE,
)
_HOST_NAME = re.compile(
    r"(?!(?:xid|run|try|test|job|slurm|file|paste|part|out|log|rank)[-_]?\d)[a-z][a-z-]*\d[a-z\d-]*"
)


@dataclass
class Piece:
    """The facts about one host that one reader found in one file."""

    facts: list[Fact]
    kind: str
    file: str
    host: str
    at: str | None = None

    @property
    def of_the_job(self) -> bool:
        return all(isinstance(fact, Settings | Launch) for fact in self.facts)


def name_hosts(pieces: Sequence[Piece], others: Iterable[str]) -> None:
    """Fill in the host of nameless pieces where that can be told. `others` are hosts known from tables."""
    known = dict.fromkeys(filter(None, [*(piece.host for piece in pieces), *others]))
    for piece in pieces:
        piece.host = short_name(piece.host, known) or _known_in_path(piece.file, known)
    files = defaultdict(set)
    for piece in pieces:
        if not piece.of_the_job or piece.host or _HOST_NAME.fullmatch(_mark(piece.file)):
            files[piece.kind].add(piece.file)
    rivals = [piece for piece in pieces if not piece.host and piece.file in files[piece.kind] != {piece.file}]
    names = _names_of_files(rivals)
    for piece in pieces:
        piece.host = piece.host or names.get(piece.file) or names.get(_mark(piece.file), UNNAMED)


def short_name(host: str, known: Iterable[str]) -> str:
    """NCCL cuts a name at its first dot, and prompts and torchrun may not."""
    short = host.partition(".")[0]
    return short if short in known and not host.replace(".", "").isdigit() else host


def _known_in_path(file: str, known: Iterable[str]) -> str:
    path = "/".join(PurePath(file).parts[-2:])
    found = [host for host in known if host in path and re.search(rf"(?<![^\W_]){re.escape(host)}(?![^\W_])", path)]
    return found[0] if len(found) == 1 else UNNAMED


def _mark(file: str) -> str:
    """What sets a file apart: `gpu01` of `ibstat-gpu01.txt`, and of `gpu01/ibstat.txt`."""
    path = PurePath(file)
    return _TOPICS.sub("", path.name).strip("-_. ") or path.parent.name or path.stem


def _names_of_files(rivals: Sequence[Piece]) -> dict[str, str]:
    """By file and by mark. A file that is named after no host stands for its host under its own name."""
    names: dict[str, str] = {}
    taken: dict[tuple[str, str], str] = {}
    for piece in rivals:
        mark = _mark(piece.file)
        if taken.setdefault((piece.kind, mark), piece.file) != piece.file:
            names[piece.file] = piece.file
        else:
            names.setdefault(mark, mark if _HOST_NAME.fullmatch(mark) and not model_of(mark) else piece.file)
    return names
