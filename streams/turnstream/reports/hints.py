"""Why a question finds nothing: a label or a value that no turn has, and the nearest that one does."""

from dataclasses import dataclass
from difflib import get_close_matches

from turnstream.reports.query import KEYS, LABEL, Query, filter_text, key_text
from turnstream.reports.selection import SHARE_KEYS, Selection
from turnstream.store.database import Snapshot

_LISTED = 5
_SIMILAR = 0.85


@dataclass(frozen=True)
class Hint:
    text: str
    wrong: str
    """The key or the filter, as `Query.parse` reads it."""
    better: str | None
    """What to put in its place."""


def hints(snapshot: Snapshot, query: Query) -> list[Hint]:
    """None for a store that is still reading, or that has no turns."""
    if not (snapshot.freshness.complete_at and _has(snapshot, Query())):
        return []
    found = [_about_label(snapshot, key, None) for key in query.by if _is_unknown_label(snapshot, key)]
    for key, values in query.where.items():
        if _is_unknown_label(snapshot, key):
            found += [_about_label(snapshot, key, value) for value in values]
        elif key in SHARE_KEYS or key.startswith(LABEL):
            missing = [one for one in values if one and not _has(snapshot, Query(where={key: (one,)}))]
            found += [_about_value(snapshot, key, value) for value in missing]
    return found


def values_of(snapshot: Snapshot, key: str, limit: int, query: Query | None = None) -> list[str]:
    """Those with most lines first."""
    selection = Selection(snapshot, query or Query())
    value = selection.group(key)
    found = selection.run(
        f"SELECT {value} {selection.source()} AND {value} IS NOT NULL "
        f"GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {limit}"
    )
    return [one for (one,) in found.fetchall()]


def _has(snapshot: Snapshot, query: Query) -> bool:
    selection = Selection(snapshot, query)
    return bool(selection.run(f"SELECT 1 {selection.source()} LIMIT 1").fetchall())


def _is_unknown_label(snapshot: Snapshot, key: str) -> bool:
    """The store lists only so many names, so one that is not among them is looked for."""
    is_unlisted = key.startswith(LABEL) and key.removeprefix(LABEL) not in snapshot.label_names
    return is_unlisted and not values_of(snapshot, key, 1)


def _about_label(snapshot: Snapshot, key: str, value: str | None) -> Hint:
    """`value` is None for a key to group by."""
    name, names = key.removeprefix(LABEL), snapshot.label_names
    keys = {one: one for one in KEYS} | {one.lower(): LABEL + one for one in names}
    nearest = get_close_matches(name.lower(), keys, 1, 0.7)

    def written(key: str, value: str | None) -> str:
        return key_text(key) if value is None else filter_text(key, value)

    better = written(keys[nearest[0]], value) if nearest else None
    for one in names:
        if value and f"{name}:{value}".startswith(f"{one}:"):  # its name has a colon
            better = written(LABEL + one, f"{name}:{value}".removeprefix(f"{one}:"))
    return _hint(f"No turn has the label {name}.", written(key, value), better, names)


def _about_value(snapshot: Snapshot, key: str, value: str) -> Hint:
    selection = Selection(snapshot, Query())
    wanted = f"lower({selection.parameter(value)})"
    nearest = selection.run(f"""
        SELECT value, jaro_winkler_similarity(lower(value), {wanted}) AS likeness
        FROM (SELECT DISTINCT {selection.group(key)} AS value {selection.source()})
        WHERE likeness >= {_SIMILAR} OR contains(lower(value), {wanted}) ORDER BY likeness DESC, value LIMIT 1
    """).fetchall()
    better = filter_text(key, nearest[0][0]) if nearest else None
    others = [] if better else values_of(snapshot, key, _LISTED + 1)
    return _hint(f"No turn has {key.removeprefix(LABEL)} {value}.", filter_text(key, value), better, others)


def _hint(problem: str, wrong: str, better: str | None, others: list[str]) -> Hint:
    if better:
        return Hint(f"{problem} Did you mean {better}?", wrong, better)
    listed = ", ".join(others[:_LISTED]) + (" and others" if others[_LISTED:] else "")
    return Hint(f"{problem} Turns have {listed}." if others else problem, wrong, None)
