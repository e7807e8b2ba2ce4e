"""Running functions on nodes, over any transport."""

from nodecheck.session.calls import Call, Failure
from nodecheck.session.session import Session, describe

__all__ = ["Call", "Failure", "Session", "describe"]
