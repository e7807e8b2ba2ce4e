"""Running functions on nodes, over any transport."""

from nodecheck.session.calls import Call, Failure
from nodecheck.session.dry_run import describe
from nodecheck.session.session import Session

__all__ = ["Call", "Failure", "Session", "describe"]
