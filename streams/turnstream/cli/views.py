"""How each topic's records look as JSON, and as a table."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from turnstream.cli.output import Columns
from turnstream.model.events import KINDS
from turnstream.model.figures import Figures, figures_of
from turnstream.model.lines import COST
from turnstream.model.money import dollars

_Reader = Callable[[Any, Figures], object]


def as_json(summary: Any) -> dict[str, Any]:
    return {"kind": "turn_usage", "usage": summary}


def as_open_json(summary: Any) -> dict[str, Any]:
    return {"kind": "open_turn", "usage": summary}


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


def _models(summary: Any) -> str:
    models = {entry.model for entry in summary.observed_by_model if entry.model}
    shown = summary.last_model or min(models, default="")
    others = len(models - {shown})
    return f"{shown} +{others}" if others else shown


def _time(moment: datetime | None) -> str:
    return f"{moment:%m-%d %H:%M:%S}" if moment else ""


def _note(summary: Any, figures: Figures) -> str:
    why = "no calls" if figures.is_empty else figures.why
    return " ".join(filter(None, (why, summary.terminal_code)))


def _figure(name: str, _: Any, figures: Figures) -> object:
    """The total, or what is known to be at least there."""
    exact, at_least = figures.exact(name), figures.at_least[name]
    if name == COST:
        return cost(exact, at_least or None)
    return f"? ≥{at_least:,}" if exact is None and at_least else exact


def _amount(read: _Reader) -> _Reader:
    """A turn that made no call has no amounts, but they are not unknown."""
    return lambda summary, figures: "-" if figures.is_empty else read(summary, figures)


def _of_summary(read: _Reader) -> Callable[[Any], object]:
    return lambda row: read(row["usage"], figures_of(row["usage"], row.get("revisions", ())))


def _cost_of_lines(lines: list[Any]) -> str | None:
    at_least = sum(line.cost_at_least_nano_usd or 0 for line in lines)
    is_exact = lines and not any(COST in line.unknown for line in lines)
    return cost(at_least if is_exact else None, at_least or None)


def _diagnostic(row: Any) -> object:
    payload = row.observation or row.transform or row.outcome or row.usage
    about = (getattr(payload, name, None) for name in ("id", "model", "source", "status"))
    return " ".join(filter(None, about))


def _feed_cost(row: Any) -> str | None:
    priced = row.observation or row.usage
    return cost(priced.cost_nano_usd, priced.cost_at_least_nano_usd) if priced else ""


_SUMMARY: dict[str, _Reader] = {
    "time (UTC)": lambda summary, _: _time(summary.ended_at or summary.closed_at),
    "job": lambda summary, _: summary.runtime_job_id,
    "status": lambda summary, _: summary.status,
    "model": lambda summary, _: _models(summary),
    "calls": _amount(lambda _, figures: figures.calls),
    "input": _amount(partial(_figure, "input_tokens")),
    "output": _amount(partial(_figure, "output_tokens")),
    "cost": _amount(partial(_figure, COST)),
    "full %": _amount(lambda summary, _: summary.context_occupancy_percent),
    "note": _note,
}
SUMMARY: Columns = {heading: _of_summary(read) for heading, read in _SUMMARY.items()}
OPEN_TURN: Columns = {heading: read for heading, read in SUMMARY.items() if heading not in ("status", "note")}
REVISION: Columns = {
    "time (UTC)": lambda row: _time(row.revised_at),
    "id": _at("id"),
    "kind": _at("kind"),
    "calls": lambda row: sum(line.call_count for line in row.lines),
    "old cost": lambda row: _cost_of_lines(row.old_lines) if row.old_lines else "",
    "cost": lambda row: _cost_of_lines(row.lines),
}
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
