"""What all events of a turn must agree on: its names, its trace, its parent and its labels."""

from typing import Literal

from turnstream.accounting.state import OpenTurn
from turnstream.model.events import Event

Objection = tuple[Literal["conflict", "late", "capacity"], str]
"""Why an event is refused, and the reject's detail."""

_NAMING = ("session_id", "turn_id", "generation")


def _differs(name: str) -> Objection:
    return "conflict", f"{name}: expected the same value as in the turn's earlier events"


def renaming(turn: OpenTurn, event: Event) -> Objection:
    return _differs(next(name for name in _NAMING if getattr(event, name) != getattr(turn, name)))


def context_conflict(turn: OpenTurn, event: Event) -> Objection | None:
    if event.trace_id and turn.trace_id and event.trace_id != turn.trace_id:
        return _differs("trace_id")
    if event.parent_job_id and turn.parent_job_id and event.parent_job_id != turn.parent_job_id:
        return _differs("parent_job_id")
    new, known = event.labels, turn.labels
    if new and known and any(known.get(name, value) != value for name, value in new.items()):
        return _differs("labels")
    return None


def gather_context(turn: OpenTurn, event: Event) -> None:
    turn.trace_id = turn.trace_id or event.trace_id or None
    turn.parent_job_id = turn.parent_job_id or event.parent_job_id or None
    if event.labels:
        turn.labels = dict(sorted({**(turn.labels or {}), **event.labels}.items()))
