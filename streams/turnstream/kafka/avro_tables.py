"""Reading many Avro records at once, into an Arrow table."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyruhvro
from fastavro.schema import expand_schema
from msgspec import Struct

from turnstream.kafka.avro_batches import column_of
from turnstream.kafka.framing import AvroReader, BadRecord, header_of
from turnstream.kafka.schemas import Schema
from turnstream.settings import ReaderSettings


class DecodedTable(NamedTuple):
    table: pa.Table
    """A row for each record that could be read, in the order given."""
    unreadable: dict[int, BadRecord]
    """The others, by their index."""

    def rows(self) -> list[dict[str, Any]]:
        """What `AvroReader.read` gives for each."""
        return self.table.to_pylist(maps_as_pydicts="lossy")  # type: ignore[no-any-return]


class AvroTableReader:
    """Reads records in either framing into `schema`, whichever version of it wrote each of them."""

    def __init__(self, settings: ReaderSettings, schema: Schema) -> None:
        self._one_by_one = AvroReader(settings, schema)
        self._wanted = expand_schema(schema.parsed)
        self._type = pa.struct(arrow_schema(schema))

    def read(self, values: Sequence[bytes | None]) -> DecodedTable:
        """May block to look a new schema up, and raises `TurnstreamError` if that fails."""
        header = header_of(values[0]) if values else b""
        with suppress(TypeError, BadRecord, ValueError, pa.ArrowException):
            # The usual batch, whose records all have one writer, needs no loop in Python.
            if all(map(bytes.startswith, values, repeat(header))):  # type: ignore[arg-type]
                return DecodedTable(self._table(self._together(header, values)), {})
        by_header: dict[bytes, list[int]] = {}
        for index, header in enumerate(map(header_of, values)):
            by_header.setdefault(header, []).append(index)
        parts, order, unreadable = [], [], {}
        for header, indexes in by_header.items():
            try:
                parts.append(self._together(header, [values[index] for index in indexes]))
            except (BadRecord, ValueError, pa.ArrowException):
                rows = []
                for index in indexes:
                    try:
                        rows.append(self._one_by_one.read(values[index]))
                    except BadRecord as problem:
                        unreadable[index] = problem
                parts.append(pa.array(rows, self._type))
            order += [index for index in indexes if index not in unreadable] if unreadable else indexes
        records = pa.chunked_array(parts, self._type)
        if len(parts) > 1:
            records = records.take(pc.sort_indices(pa.array(order, pa.int64())))
        return DecodedTable(self._table(records), unreadable)

    def _table(self, records: pa.Array | pa.ChunkedArray) -> pa.Table:
        return pa.Table.from_arrays(records.flatten(), schema=pa.schema(self._type))

    def _together(self, header: bytes, values: Sequence[Any]) -> pa.Array:
        writer, size = self._one_by_one.writer(header), len(header)
        written = pyruhvro.deserialize_array([value[size:] for value in values], writer.text)
        written.validate(full=True)
        return _resolved(written.to_struct_array(), self._wanted, self._type)


def arrow_schema(schema: Schema) -> pa.Schema:
    """The columns of a table of such records. Times are in UTC."""
    return pa.schema(_plain(pa.struct(pyruhvro.avro_to_arrow_schema(schema.text))))


def table_of(records: Sequence[Struct], schema: Schema) -> pa.Table:
    """The table that reading these records would give, had they been written."""
    return pa.Table.from_struct_array(column_of(records, pa.struct(arrow_schema(schema))))


def _plain(type: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(type):
        return pa.struct([(field.name, _plain(field.type)) for field in type])
    if pa.types.is_list(type):
        return pa.list_(_plain(type.value_type))
    return pa.timestamp(type.unit, "UTC") if pa.types.is_timestamp(type) else type


def _resolved(column: pa.Array, wanted: Any, type: pa.DataType) -> pa.Array:
    """Avro's schema resolution, a column at a time. Raises `ValueError` where it finds none."""
    if isinstance(wanted, list):
        wanted = next(branch for branch in wanted if branch != "null")
    kind = wanted["type"] if isinstance(wanted, dict) else wanted
    if kind == "record" and pa.types.is_struct(column.type):
        fields = [_field(column, field, type.field(field["name"]).type) for field in wanted["fields"]]
        return pa.StructArray.from_arrays(fields, fields=list(type), mask=column.is_null())
    if kind == "array" and pa.types.is_list(column.type):
        items = _resolved(column.values, wanted["items"], type.value_type)
        return pa.ListArray.from_arrays(column.offsets, items, type, mask=column.is_null())
    if kind == "enum":
        is_known = pc.is_in(column, pa.array([*wanted["symbols"], None]))
        if not is_known.false_count:
            return column
        if "default" not in wanted:
            raise ValueError("a symbol is unknown")
        return pc.if_else(is_known, column, wanted["default"])
    return column.cast(type)


def _field(records: pa.Array, wanted: dict[str, Any], type: pa.DataType) -> pa.Array:
    if wanted["name"] in records.type.names:
        return _resolved(records.field(wanted["name"]), wanted["type"], type)
    if "default" not in wanted:
        raise ValueError("a field is missing")
    return pa.repeat(pa.scalar(wanted["default"], type), len(records))
