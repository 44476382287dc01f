"""What each chart shows. `static/charts.js` draws it."""

from typing import Any

from turnstream.model.money import NANO_PER_USD
from turnstream.reports import words
from turnstream.reports.overview import Overview, Series
from turnstream.reports.sums import Row

Chart = dict[str, Any]


def series_name(series: Series, key: str) -> str:
    return "All others" if series.is_the_rest else words.value_name(series.value, key)


def over_time(overview: Overview, figure: str) -> Chart:
    """`figure` is `cost` or `tokens`."""
    bars = []
    for number, series in enumerate(overview.series):
        rows = series.by_time.values()
        if figure == "cost":
            heights, texts = list(map(_dollars, rows)), list(map(words.cost, rows))
        else:
            heights = [row["input_tokens_at_least"] + row["output_tokens_at_least"] for row in rows]
            texts = [words.short_tokens(row, "input", "output") for row in rows]
        times = [time[:16] for time in series.by_time]  # local, so without its offset
        name, colour = series_name(series, overview.key), "rest" if series.is_the_rest else number
        bars.append({"name": name, "colour": colour, "x": times, "y": heights, "text": texts})
    return {"unit": figure, "grain": overview.grain, "bars": bars}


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
    used = [call["context_tokens"] for call in calls]
    windows = [call["context_limit_tokens"] for call in calls]
    return {
        "unit": "tokens",
        "step": "Call",
        "bars": [
            {"name": "Context", "colour": 0, "x": numbers, "y": used, "text": list(map(words.bounded, used))}
        ],
        "limit": {"x": numbers, "y": windows},
        "marks": marks,
    }


def turn_by_turn(turns: list[Row], figure: str) -> Chart:
    """`figure` is `cost` or `occupancy`."""
    numbers = list(range(1, len(turns) + 1))
    if figure == "cost":
        bar = {
            "name": "Cost",
            "colour": 0,
            "y": list(map(_dollars, turns)),
            "text": list(map(words.cost, turns)),
        }
        return {"unit": figure, "step": "Turn", "bars": [bar | {"x": numbers}]}
    full = [turn["context_occupancy_percent"] for turn in turns]
    bar = {"name": "Context used", "colour": 1, "y": full, "text": list(map(words.percent, full))}
    window = {"x": numbers, "y": [100] * len(turns)}
    return {"unit": figure, "step": "Turn", "bars": [bar | {"x": numbers}], "limit": window}


def _dollars(row: Row) -> float:
    return float(row["cost_at_least_nano_usd"] / NANO_PER_USD)
