"""Events and time in; summaries, revisions and the like out. Pure: it reads no clock and does no I/O."""

from turnstream.accounting.ledger import Arrival, Refusal, Result, Rules, apply
from turnstream.accounting.memory import MemoryTurns
from turnstream.accounting.state import Turns

__all__ = ["Arrival", "MemoryTurns", "Refusal", "Result", "Rules", "Turns", "apply"]
