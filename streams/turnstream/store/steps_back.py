"""For each line, how many milliseconds earlier its turn has another like it; null if it is the first.

A turn counts in a row through the one line whose predecessor is not in that row. So turns are counted in the
same pass as the sums, where a count of distinct ids would take seconds and hundreds of megabytes.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

_SHARED_BY = ((), ("model",), ("provider",), ("model", "provider"))


def step_back(shared: Sequence[str], *, among_unknown: bool) -> str:
    """The column for lines that have the same `shared`, and with `among_unknown` the same `is_unknown`."""
    return "_".join(["back", *shared, *["unknown"] * among_unknown])


def with_steps_back(lines: pa.Table) -> pa.Table:
    """`lines` has each turn's lines together."""
    needed = lines.select(["position", "millis", "model", "provider", "is_unknown"]).combine_chunks()
    turn = pc.cumulative_sum(pc.equal(needed["position"], 0).cast(pa.int64()))
    needed = needed.append_column("turn", turn).append_column("row", pa.arange(0, len(lines)))
    several = needed.filter(pc.greater(lines["line_count"], 1))
    # This sort and the later ones are stable, so all agree on which line comes first.
    several = several.sort_by([("turn", "ascending"), ("millis", "ascending")])
    codes = {name: _codes(several[name]) for name in ("model", "provider", "is_unknown")}
    for shared in _SHARED_BY:
        for among_unknown in (False, True):
            group = several["turn"]
            for name in (*shared, *["is_unknown"] * among_unknown):
                numbers, count = codes[name]
                group = pc.add_checked(pc.multiply_checked(group, count), numbers)
            steps = _steps(several, group, len(lines)) if several else pa.nulls(len(lines), pa.int64())
            lines = lines.append_column(step_back(shared, among_unknown=among_unknown), steps)
    return lines


def _codes(values: pa.ChunkedArray) -> tuple[pa.Array, int]:
    encoded = values.combine_chunks().dictionary_encode("encode")
    return encoded.indices, len(encoded.dictionary)


def _steps(several: pa.Table, group: pa.ChunkedArray, length: int) -> pa.Array:
    order = pc.sort_indices(group)
    group, millis, rows = (
        one.take(order).combine_chunks() for one in (group, several["millis"], several["row"])
    )
    follows = pc.equal(pc.pairwise_diff(group), 0)
    steps = pc.if_else(follows, pc.pairwise_diff(millis).fill_null(0), None)
    return pc.scatter(steps, rows, max_index=length - 1)
