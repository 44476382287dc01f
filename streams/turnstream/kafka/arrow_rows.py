"""Arrow tables as rows that msgspec can write. Built a column at a time, which is far faster than by row."""

from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from typing import Any

import msgspec
import pyarrow as pa

from turnstream.model.times import to_datetime


def structs(table: pa.Table) -> list[Any]:
    """An object for each row, with an attribute for each column. Maps become dicts."""
    return [row for batch in table.to_batches() for row in _values(batch.to_struct_array())]


@cache
def _row_type(names: tuple[str, ...]) -> Any:
    return msgspec.defstruct("Row", names, gc=False)


def _values(column: pa.Array) -> list[Any]:
    kind = column.type
    if column.null_count == len(column):
        return [None] * len(column)
    if pa.types.is_timestamp(kind):
        return list(map(to_datetime, column.cast(pa.int64()).to_pylist()))
    if not pa.types.is_nested(kind):
        return column.to_pylist()  # type: ignore[no-any-return]
    if column.null_count:
        present = iter(_values(column.drop_null()))
        return [next(present) if is_valid else None for is_valid in column.is_valid().to_pylist()]
    if pa.types.is_struct(kind):
        return list(map(_row_type(tuple(kind.names)), *map(_values, column.flatten())))
    if pa.types.is_map(kind):
        pairs = list(zip(_values(column.keys), _values(column.items), strict=True))
        return list(map(dict, _runs(pairs, column)))
    return list(_runs(_values(column.values), column))


def _runs(items: list[Any], lists: pa.Array) -> Iterable[list[Any]]:
    return [items[start:end] for start, end in pairwise(lists.offsets.to_pylist())]
