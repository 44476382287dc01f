"""Rows of sums as files: CSV for spreadsheets, Parquet for warehouses, and JSON."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import IO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from turnstream.reports.sums import FIELDS, Row

# Where a spreadsheet might see a formula start. Some split cells on ; or a tab, whatever the file is called.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])|^(?=['\t\r\n])""")
_DOLLARS = {"cost_usd": "cost_nano_usd", "cost_at_least_usd": "cost_at_least_nano_usd"}
_ADDED_LATER = ("open_turns", "calls")


def write_csv(
    file: IO[bytes], keys: Sequence[str], batches: Iterable[list[Row]], fields: Sequence[str] = FIELDS
) -> None:
    """Null is an empty cell. The costs come once more at the end, in dollars."""
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    writer = csv.writer(text)
    dollars = {name: field for name, field in _DOLLARS.items() if field in fields}
    # After the dollars, so that the columns of earlier versions stay where they were.
    last = [field for field in fields if field in _ADDED_LATER] if fields is FIELDS else []
    first = [field for field in fields if field not in last]
    writer.writerow([*map(_as_text, keys), *first, *dollars, *last])
    for rows in batches:
        writer.writerows(
            [
                *(_as_text(row[key]) for key in keys),
                *(row[field] for field in first),
                *(_dollars(row[field]) for field in dollars.values()),
                *(row[field] for field in last),
            ]
            for row in rows
        )
    text.detach()


def write_parquet(
    file: IO[bytes], keys: Sequence[str], batches: Iterable[list[Row]], fields: Sequence[str] = FIELDS
) -> None:
    schema = pa.schema([*((key, pa.string()) for key in keys), *((field, pa.int64()) for field in fields)])
    with pq.ParquetWriter(file, schema) as writer:
        for rows in batches:
            writer.write_table(pa.Table.from_pylist(rows, schema))


def write_json_lines(
    file: IO[bytes], keys: Sequence[str], batches: Iterable[list[Row]], fields: Sequence[str] = FIELDS
) -> None:
    file.writelines(map(msgspec.json.Encoder().encode_lines, _only([*keys, *fields], batches)))


def write_json(
    file: IO[bytes], keys: Sequence[str], batches: Iterable[list[Row]], fields: Sequence[str] = FIELDS
) -> None:
    file.write(
        msgspec.json.encode({"rows": [row for rows in _only([*keys, *fields], batches) for row in rows]})
        + b"\n"
    )


WRITERS = {"csv": write_csv, "parquet": write_parquet, "jsonl": write_json_lines, "json": write_json}


def _only(names: Sequence[str], batches: Iterable[list[Row]]) -> Iterable[list[Row]]:
    for rows in batches:
        yield (
            rows
            if not rows or len(rows[0]) == len(names)
            else [{name: row[name] for name in names} for row in rows]
        )


def _as_text(value: str | None) -> str | None:
    return value and _FORMULA.sub("'", value)


def _dollars(nano_usd: int | None) -> str | None:
    return None if nano_usd is None else f"{Decimal(nano_usd).scaleb(-9):f}"
