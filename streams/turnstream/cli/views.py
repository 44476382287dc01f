"""How each topic's records look as JSON, and as a table."""

from typing import Any

from turnstream.cli.output import Columns


def as_json(summary: Any) -> dict[str, Any]:
    return {"kind": "turn_usage", "usage": summary}


def _at(*path: str) -> Any:
    """Reads a field of a struct or of a decoded record alike."""

    def read(row: Any) -> object:
        for name in path:
            row = row.get(name) if isinstance(row, dict) else getattr(row, name, None)
        return row

    return read


def _total(name: str) -> Any:
    """The total, or what is known to be at least there."""

    def read(row: Any) -> object:
        total = _at("usage", "usage", name)(row)
        seen = [_at("usage", name)(entry) for entry in _at("usage", "observed_by_model")(row)]
        if total is None and any(seen):
            return f"? ≥{sum(filter(None, seen)):,}"
        return total

    return read


def _note(row: Any) -> str:
    return " ".join(filter(None, (_at("usage", name)(row) for name in ("unknown_reason", "terminal_code"))))


def _diagnostic(row: dict[str, Any]) -> object:
    payload = row["observation"] or row["transform"] or row["outcome"] or row["usage"] or {}
    return " ".join(filter(None, map(payload.get, ("id", "model", "source", "status"))))


SUMMARY: Columns = {
    "job": _at("usage", "runtime_job_id"),
    "status": _at("usage", "status"),
    "calls": _at("usage", "call_count"),
    "input": _total("input_tokens"),
    "output": _total("output_tokens"),
    "full %": _at("usage", "context_occupancy_percent"),
    "note": _note,
}
JOB_EVENT: Columns = {
    "job": _at("runtime_job_id"),
    "kind": _at("kind"),
    "about": _diagnostic,
    "occurred_at": lambda row: row["occurred_at"] and row["occurred_at"].isoformat(timespec="seconds"),
}
REJECT: Columns = {name: _at(name) for name in ("runtime_job_id", "partition", "offset", "reason", "detail")}
SCHEMA: Columns = {"fingerprint": _at("fingerprint"), "name": _at("schema", "name")}
EVENT: Columns = {name: _at(name) for name in ("runtime_job_id", "kind", "session_id", "turn_id")}
TOOL_CALL: Columns = {name: _at(name) for name in ("trace_id", "server", "tool", "outcome", "elapsed_millis")}
