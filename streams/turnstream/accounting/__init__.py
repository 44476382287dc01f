"""Events and time in; summaries, revisions and the like out. Pure: it reads no clock and does no I/O."""

from turnstream.accounting.ledger import Arrival, RefusedEvent, Result, Rules, apply
from turnstream.accounting.memory import MemoryTurns
from turnstream.accounting.state import Turns

__all__ = ["Arrival", "MemoryTurns", "RefusedEvent", "Result", "Rules", "Turns", "apply"]
