"""The answers of `turnstream report`, as tables."""

from datetime import datetime, tzinfo
from typing import Any

from turnstream.cli import output
from turnstream.reports import words
from turnstream.reports.reporting import Report
from turnstream.reports.sums import Row

_SUMS: output.Columns = {
    "turns": lambda row: row["turns"],
    "open": lambda row: row["open_turns"],
    "unknown": lambda row: row["unknown_turns"],
    "calls": lambda row: row["calls"],
    "input": lambda row: words.tokens(row, "input"),
    "cached": lambda row: words.tokens(row, "cache_read"),
    "output": lambda row: words.tokens(row, "output"),
    "cost": words.cost,
}
_CHANGES: output.Columns = {
    "before": lambda row: words.cost(row["before"]),
    "now": lambda row: words.cost(row["now"]),
    "change": lambda row: words.change(row["known_change_nano_usd"]) + "*" * (row["change_nano_usd"] is None),
}
_TURN_COSTS: output.Columns = {
    "turns": lambda row: row["turns"],
    "only bounds": lambda row: words.share(row["bounded_turns"] / row["turns"]) if row["turns"] else "-",
    "median": lambda row: words.money(row, "median"),
    "p95": lambda row: words.money(row, "p95"),
    "highest": lambda row: words.money(row, "highest"),
}
_CACHE: output.Columns = {
    "hit rate": lambda row: words.share(row["hit_rate"]),
    "saved by reads": lambda row: words.known(row, "saved"),
    "extra for writes": lambda row: words.known(row, "write_premium"),
    "net": lambda row: words.known(row, "net"),
    "cost": words.cost,
}
_STAR = "* Only the part that is known. The whole may be more or less."


def print_sums(keys: tuple[str, ...], report: Report) -> None:
    rows = next(report.batches, [])
    if not rows:
        output.complain("No turn matches.")
    while rows:
        following = next(report.batches, [])
        output.print_table(rows, _named(*keys) | dict(_SUMS), total=None if following else report.total)
        rows = following


def print_answer(name: str, answer: dict[str, Any], zone: tzinfo) -> None:
    """`name` is a key of `reporting.ANSWERS`."""
    if name == "changes":
        _print_changes(answer, zone)
        return
    columns = _named(answer["key"]) | dict(_CACHE if name == "cache" else _TURN_COSTS)
    output.print_table(answer["rows"], columns, total=answer["total"])
    if answer["has_more"]:
        print(f"These are the {len(answer['rows'])} that cost most. The total covers all.")
    if name == "cache" and answer["total"]["net_nano_usd"] is None:
        print(_STAR)


def _print_changes(answer: dict[str, Any], zone: tzinfo) -> None:
    def time(name: str) -> str:
        return (
            f"{datetime.fromisoformat(answer[name]).astimezone(zone):%Y-%m-%d %H:%M}"
            if answer[name]
            else "now"
        )

    now, before = (f"{time(f'{which}since')} to {time(f'{which}until')}" for which in ("", "before_"))
    print(f"{now}, against {before} ({zone})")
    for key, movers in answer["movers"].items():
        rows = [one | {key: "(all others)" if one["is_the_rest"] else one["value"]} for one in movers]
        print()
        output.print_table(rows, _named(key) | dict(_CHANGES), total=answer["total"])
    if answer["total"]["change_nano_usd"] is None:
        print(_STAR)


def _named(*keys: str) -> dict[str, Any]:
    """A column for each key. A row that lacks them is the total."""

    def name(row: Row, key: str) -> str:
        return words.value_name(row[key], key) if key in row else "Total" if key == keys[0] else ""

    return {key: lambda row, key=key: name(row, key) for key in keys}
