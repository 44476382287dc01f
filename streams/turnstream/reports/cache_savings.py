"""What reading from the providers' caches saved, and what writing to them cost."""

from dataclasses import dataclass, replace

from turnstream.model.limits import MAX_COUNT
from turnstream.reports.overview import HIT_RATE, single_key
from turnstream.reports.query import Query
from turnstream.reports.sums import ReportSums, Row
from turnstream.store.database import Snapshot
from turnstream.store.flattening import FIGURES

ROWS = 20

# Each amount's tokens, and its column.
_AMOUNTS = {
    "saved": ("cache_read", "cache_saved_nano_usd"),
    "write_premium": ("cache_write", "cache_write_premium_nano_usd"),
}
_EXTRAS = {"hit_rate": HIT_RATE}
for _name, (_tokens, _column) in _AMOUNTS.items():
    _EXTRAS[f"known_{_name}_nano_usd"] = (
        f"greatest(least(coalesce(sum({_column}), 0), {MAX_COUNT}), -{MAX_COUNT})::BIGINT"
    )
    _EXTRAS[f"lacks_{_name}"] = f"bool_or({_column} IS NULL AND {_tokens} > 0)"


@dataclass
class CacheSavings:
    """Each row has `saved`, `write_premium` and their difference `net`, against the price of plain input.

    Each is exact or null, and stands beside the part of it that is `known`. That is no bound: a write may
    cost less than plain input.
    """

    key: str
    total: Row
    rows: list[Row]
    """For the values of the key that cost most."""
    has_more: bool


def cache_savings(snapshot: Snapshot, query: Query) -> CacheSavings:
    key = single_key(snapshot, query, "model")
    sums = ReportSums(
        snapshot, replace(query, by=(key,)), ("cache_read", "cache_write", "cost"), extras=_EXTRAS
    )
    rows = sums.most_expensive(ROWS + 1)
    return CacheSavings(key, _judged(sums.total()), list(map(_judged, rows[:ROWS])), len(rows) > ROWS)


def _judged(row: Row) -> Row:
    for name, (tokens, _) in _AMOUNTS.items():
        known = row[f"known_{name}_nano_usd"] = row[f"known_{name}_nano_usd"] or 0
        is_exact = (
            not row.pop(f"lacks_{name}") and row[FIGURES[tokens][0]] is not None and abs(known) < MAX_COUNT
        )
        row[f"{name}_nano_usd"] = known if is_exact else None
    net = row["known_saved_nano_usd"] - row["known_write_premium_nano_usd"]
    is_exact = None not in (row["saved_nano_usd"], row["write_premium_nano_usd"])
    return row | {"known_net_nano_usd": net, "net_nano_usd": net if is_exact else None}
