"""Per-turn token accounting for AI agents: `Emitter` reports turns, and `read_summaries` reads the results.

Each name is loaded when it is first used, so importing this package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnstream.client.current import current_turn
    from turnstream.client.diagnostics import ContextSize, measure_context
    from turnstream.client.emitter import Emitter
    from turnstream.client.summaries import SummaryReader, read_summaries
    from turnstream.client.turn import Turn
    from turnstream.client.turn_writer import RecordingError
    from turnstream.errors import TurnstreamError
    from turnstream.model.events import ModelUsage
    from turnstream.model.summary import ModelTotals, TurnUsage
    from turnstream.providers.failures import failure_cause

_MODULES = {
    "ContextSize": "client.diagnostics",
    "Emitter": "client.emitter",
    "ModelTotals": "model.summary",
    "ModelUsage": "model.events",
    "RecordingError": "client.turn_writer",
    "SummaryReader": "client.summaries",
    "Turn": "client.turn",
    "TurnUsage": "model.summary",
    "TurnstreamError": "errors",
    "current_turn": "client.current",
    "failure_cause": "providers.failures",
    "measure_context": "client.diagnostics",
    "read_summaries": "client.summaries",
}

__all__ = [
    "ContextSize",
    "Emitter",
    "ModelTotals",
    "ModelUsage",
    "RecordingError",
    "SummaryReader",
    "Turn",
    "TurnUsage",
    "TurnstreamError",
    "current_turn",
    "failure_cause",
    "measure_context",
    "read_summaries",
]

if not TYPE_CHECKING:  # so that a type checker still flags a misspelt name

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
