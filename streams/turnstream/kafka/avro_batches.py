"""Writing many Avro records at once. Through Arrow it costs a twentieth of fastavro, for the same bytes."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import pyarrow as pa
import pyruhvro
from msgspec import Struct
from msgspec.structs import astuple

from turnstream.kafka.schemas import Schema

# Arrow's own allocator keeps what it frees; the system's lets the next batch of anything use it.
pa.set_memory_pool(pa.system_memory_pool())


class AvroWriter:
    """Encodes structs that have the schema's fields."""

    def __init__(self, schema: Schema, header: bytes) -> None:
        self._text = schema.text
        self._header = header
        self._type = pa.struct(pyruhvro.avro_to_arrow_schema(schema.text))

    def write(self, records: Sequence[Struct]) -> list[bytes]:
        if not records:
            return []
        columns = pa.RecordBatch.from_struct_array(_column(records, self._type))
        (bodies,) = pyruhvro.serialize_record_batch(columns, self._text, 1)
        return [self._header + body for body in bodies.to_pylist()]


def _column(values: Sequence[Any], type: pa.DataType) -> pa.Array:
    if not values or (values[0] is None and values.count(None) == len(values)):
        return pa.nulls(len(values), type)
    if isinstance(type, pa.StructType):
        present = [value for value in values if value is not None]
        fields = list(type)
        by_name = dict(
            zip(present[0].__struct_fields__, zip(*map(astuple, present), strict=True), strict=True)
        )
        dense = pa.StructArray.from_arrays(
            [_column(by_name[field.name], field.type) for field in fields], fields=fields
        )
        if len(present) == len(values):
            return dense
        rows = iter(range(len(present)))
        return dense.take(pa.array([None if value is None else next(rows) for value in values], pa.int32()))
    if isinstance(type, pa.ListType) and not isinstance(type, pa.MapType):
        offsets = pa.array(list(accumulate(map(len, values), initial=0)), pa.int32())
        items = _column(list(chain.from_iterable(values)), type.value_type)
        return pa.ListArray.from_arrays(offsets, items, type)
    return pa.array(values, type)
