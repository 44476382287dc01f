"""What each chart shows. `static/charts.js` draws it."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from turnstream.model.money import NANO_PER_USD
from turnstream.reports import words
from turnstream.reports.overview import Overview, Series
from turnstream.reports.sums import Row
from turnstream.web.serve.periods import Period

Chart = dict[str, Any]

PARTS_OF_INPUT = {"Cache read": 4, "Cache write": 2, "Other input": 0}
"""With their colours."""


def series_name(series: Series, key: str) -> str:
    return "All others" if series.is_the_rest else words.value_name(series.value, key)


def over_time(overview: Overview, figure: str, colours: Sequence[int | str], period: Period) -> Chart:
    """`figure` is `cost` or `tokens`."""
    bars = []
    for series, colour in zip(overview.series, colours, strict=True):
        rows = series.by_time.values()
        if figure == "cost":
            heights, texts = list(map(_dollars, rows)), list(map(words.cost, rows))
        else:
            heights = [row["input_tokens_at_least"] + row["output_tokens_at_least"] for row in rows]
            texts = [words.short_tokens(row, "input", "output") for row in rows]
        times = [time[:16] for time in series.by_time]  # local, so without its offset
        name = series_name(series, overview.key)
        bars.append({"name": name, "colour": colour, "x": times, "y": heights, "text": texts})
    return {"unit": figure, "grain": overview.grain, "bars": bars, "spans": _span(period, overview.grain)}


def _span(period: Period, grain: str) -> list[str]:
    """The first and the last bar of the period so far, whether or not they have any spend."""
    if period.since is None:
        return []
    now = datetime.now(period.zone)
    last = min(period.until - timedelta(milliseconds=1), now) if period.until else now
    length = {"month": 7, "day": 10, "hour": 13}[grain]
    return [
        one.isoformat()[:length] + ":00" * (grain == "hour")
        for one in (period.since, max(last, period.since))
    ]


def context(steps: list[Row]) -> Chart:
    """Each call's input against its window. A transform is marked before the call that follows it."""
    calls: list[Row] = []
    marks = []
    for step in steps:
        if step["kind"] == "call":
            calls.append(step)
        else:
            marks.append(len(calls) + 0.5)
    numbers = list(range(1, len(calls) + 1))
    parts = [_parts_of_input(call) for call in calls]
    bars = []
    for place, (name, colour) in enumerate(PARTS_OF_INPUT.items()):
        heights = [one[place] for one in parts]
        texts = [
            words.bounded(None if call["input_tokens"] is None else height, height)
            for call, height in zip(calls, heights, strict=True)
        ]
        bars.append({"name": name, "colour": colour, "x": numbers, "y": heights, "text": texts})
    window = {"x": numbers, "y": [call["context_limit_tokens"] for call in calls]}
    return {"unit": "tokens", "step": "Call", "bars": bars, "limit": window, "marks": marks}


def _parts_of_input(call: Row) -> tuple[int | None, ...]:
    """A call of several passes has no bar: its input is their sum, and never was in the window at once."""
    read, written = call["cache_read_input_tokens_at_least"], call["cache_write_input_tokens_at_least"]
    rest = max(call["input_tokens_at_least"] - read - written, 0)
    return (None,) * 3 if call["multi_pass"] else (read, written, rest)


def turn_by_turn(turns: list[Row], figure: str) -> Chart:
    """`figure` is `cost` or `occupancy`. A child turn is grey, and a turn that was compacted has a mark."""
    numbered, bars = list(enumerate(turns, 1)), []
    for name, colour, is_child in (("Turn", 0, False), ("Child turn", "rest", True)):
        own = {number: turn for number, turn in numbered if bool(turn["parent_job_id"]) == is_child}
        if figure == "cost":
            heights, texts = list(map(_dollars, own.values())), list(map(words.cost, own.values()))
        else:
            heights = [turn["context_occupancy_percent"] for turn in own.values()]
            texts = list(map(words.percent, heights))
        bars.append({"name": name, "colour": colour, "x": list(own), "y": heights, "text": texts})
    chart: Chart = {"unit": figure, "step": "Turn", "bars": bars}
    if figure != "cost":
        chart["limit"] = {"x": [number for number, _ in numbered], "y": [100] * len(turns)}
        chart["marks"] = [number - 0.5 for number, turn in numbered if turn["transform_count"]]
    return chart


def _dollars(row: Row) -> float:
    return float(row["cost_at_least_nano_usd"] / NANO_PER_USD)
