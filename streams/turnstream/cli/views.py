"""How each topic's records look as JSON, and as a table."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from turnstream.cli.output import Columns
from turnstream.model.events import KINDS
from turnstream.model.money import dollars
from turnstream.model.totals import standing


def as_json(summary: Any) -> dict[str, Any]:
    return {"kind": "turn_usage", "usage": summary}


def _at(*path: str) -> Any:
    """Reads a field of a struct or of a decoded record alike."""

    def read(row: Any) -> object:
        for name in path:
            row = row.get(name) if isinstance(row, dict) else getattr(row, name, None)
        return row

    return read


def cost(exact: int | None, at_least: int | None) -> str | None:
    """The cost, or what is known to be at least there."""
    if exact is not None:
        return dollars(exact)
    return None if at_least is None else dollars(at_least, at_least=True)


def _total(summary: Any, name: str) -> object:
    """The total, or what is known to be at least there."""
    total = getattr(summary.usage, name)
    seen = [getattr(entry.usage, name) for entry in summary.observed_by_model]
    if total is None and any(seen):
        return f"? ≥{sum(filter(None, seen)):,}"
    return total


def _models(summary: Any) -> str:
    models = {entry.model for entry in summary.observed_by_model if entry.model}
    shown = summary.last_model or min(models, default="")
    others = len(models - {shown})
    return f"{shown} +{others}" if others else shown


def _time(summary: Any) -> str:
    moment = summary.ended_at or summary.closed_at
    return f"{moment:%m-%d %H:%M:%S}" if moment else ""


def _note(summary: Any) -> str:
    kind, reason = standing(summary)
    why = "no calls" if kind == "empty" else reason or summary.cost_unknown_reason
    return " ".join(filter(None, (why, summary.terminal_code)))


def _amount(read: Callable[[Any], object]) -> Callable[[Any], object]:
    """A turn that made no call has no amounts, but they are not unknown."""
    return lambda summary: "-" if standing(summary)[0] == "empty" else read(summary)


def _of_summary(read: Callable[[Any], object]) -> Callable[[Any], object]:
    return lambda row: read(row["usage"])


def _diagnostic(row: Any) -> object:
    payload = row.observation or row.transform or row.outcome or row.usage
    about = (getattr(payload, name, None) for name in ("id", "model", "source", "status"))
    return " ".join(filter(None, about))


def _feed_cost(row: Any) -> str | None:
    priced = row.observation or row.usage
    return cost(priced.cost_nano_usd, priced.cost_at_least_nano_usd) if priced else ""


_SUMMARY: Columns = {
    "time (UTC)": _time,
    "job": attrgetter("runtime_job_id"),
    "status": attrgetter("status"),
    "model": _models,
    "calls": _amount(attrgetter("call_count")),
    "input": _amount(partial(_total, name="input_tokens")),
    "output": _amount(partial(_total, name="output_tokens")),
    "cost": _amount(lambda summary: cost(summary.cost_nano_usd, summary.cost_at_least_nano_usd)),
    "full %": _amount(attrgetter("context_occupancy_percent")),
    "note": _note,
}
SUMMARY: Columns = {heading: _of_summary(read) for heading, read in _SUMMARY.items()}
JOB_EVENT: Columns = {
    "job": _at("runtime_job_id"),
    "kind": _at("kind"),
    "about": _diagnostic,
    "cost": _feed_cost,
    "occurred_at": lambda row: row.occurred_at and row.occurred_at.isoformat(timespec="seconds"),
}
REJECT: Columns = {name: _at(name) for name in ("runtime_job_id", "partition", "offset", "reason", "detail")}
SCHEMA: Columns = {"fingerprint": _at("fingerprint"), "name": _at("schema", "name")}
EVENT: Columns = {
    "runtime_job_id": _at("runtime_job_id"),
    "kind": lambda event: KINDS[type(event)],
    **{name: _at(name) for name in ("session_id", "turn_id")},
}
TOOL_CALL: Columns = {name: _at(name) for name in ("trace_id", "server", "tool", "outcome", "elapsed_millis")}
