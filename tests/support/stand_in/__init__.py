"""A model provider on loopback that speaks the vendors' APIs and records the tokens that it serves.

It needs only the standard library, so that any environment can run it.
"""

from tests.support.stand_in.model import SECRET, Answer, Reply, Request
from tests.support.stand_in.server import StandIn

__all__ = ["SECRET", "Answer", "Reply", "Request", "StandIn"]
