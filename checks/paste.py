"""What was not read is no pass."""

from nodecheck.checking import Findings, check, unknown
from nodecheck.node.facts.paste import Overflow


@check("host.read-whole", causes=["paste-too-long"], always=True)
def read_whole(overflow: Overflow) -> Findings:
    """Every pasted file was read to its end."""
    for file in overflow.files:
        yield unknown(
            "paste-too-long",
            f"{file} holds more tool output than nodecheck keeps, so of its end only unusual lines were judged",
            advice="Split it, by host where it holds several, and give nodecheck the parts.",
            evidence=[file],
        )
