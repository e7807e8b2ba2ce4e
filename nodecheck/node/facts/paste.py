"""What could not be read of pasted files."""

from __future__ import annotations

from dataclasses import dataclass, field

from nodecheck.node.facts import ClusterFact


@dataclass
class Overflow(ClusterFact, key="overflow"):
    """Files with more tool output than nodecheck keeps."""

    files: list[str] = field(default_factory=list)
