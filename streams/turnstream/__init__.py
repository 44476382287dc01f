"""Per-turn token accounting for AI agents: `Emitter` reports turns, and `read_summaries` reads the results.

Each name is loaded when it is first used, so importing this package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnstream.client.emitter import Emitter
    from turnstream.client.summaries import RevisionReader, SummaryReader, read_revisions, read_summaries
    from turnstream.client.turns.diagnostics import ContextSize, measure_context
    from turnstream.client.turns.limits import LimitExceeded
    from turnstream.client.turns.turn import Turn, current_turn
    from turnstream.client.turns.writer import RecordingError
    from turnstream.errors import TurnstreamError
    from turnstream.model.events import ModelUsage
    from turnstream.model.lines import Line
    from turnstream.model.revision import TurnRevision
    from turnstream.model.summary import ModelTotals, TurnUsage
    from turnstream.providers.failures import failure_cause

_MODULES = {
    "ContextSize": "client.turns.diagnostics",
    "Emitter": "client.emitter",
    "LimitExceeded": "client.turns.limits",
    "Line": "model.lines",
    "ModelTotals": "model.summary",
    "ModelUsage": "model.events",
    "RecordingError": "client.turns.writer",
    "RevisionReader": "client.summaries",
    "TurnRevision": "model.revision",
    "read_revisions": "client.summaries",
    "SummaryReader": "client.summaries",
    "Turn": "client.turns.turn",
    "TurnUsage": "model.summary",
    "TurnstreamError": "errors",
    "current_turn": "client.turns.turn",
    "failure_cause": "providers.failures",
    "measure_context": "client.turns.diagnostics",
    "read_summaries": "client.summaries",
}

__all__ = [
    "ContextSize",
    "Emitter",
    "LimitExceeded",
    "Line",
    "ModelTotals",
    "ModelUsage",
    "RecordingError",
    "RevisionReader",
    "SummaryReader",
    "Turn",
    "TurnRevision",
    "TurnUsage",
    "TurnstreamError",
    "current_turn",
    "failure_cause",
    "measure_context",
    "read_revisions",
    "read_summaries",
]

if not TYPE_CHECKING:  # so that a type checker still flags a misspelt name

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
