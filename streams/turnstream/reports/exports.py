"""Rows of sums as files: CSV for spreadsheets, Parquet for warehouses, and JSON."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from turnstream.reports.sums import FIELDS, Row

# Where a spreadsheet might see a formula start. Some split cells on ; or a tab, whatever the file is called.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])|^(?=['\t\r\n])""")
_DOLLARS = {"cost_usd": "cost_nano_usd", "cost_at_least_usd": "cost_at_least_nano_usd"}


def write_csv(file: BinaryIO, keys: Sequence[str], batches: Iterable[list[Row]]) -> None:
    """Null is an empty cell. The costs come once more at the end, in dollars."""
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    writer = csv.writer(text)
    writer.writerow([*map(_as_text, keys), *FIELDS, *_DOLLARS])
    for rows in batches:
        writer.writerows(
            [
                *(_as_text(row[key]) for key in keys),
                *(row[field] for field in FIELDS),
                *(_dollars(row[field]) for field in _DOLLARS.values()),
            ]
            for row in rows
        )
    text.detach()


def write_parquet(file: BinaryIO, keys: Sequence[str], batches: Iterable[list[Row]]) -> None:
    schema = pa.schema([*((key, pa.string()) for key in keys), *((field, pa.int64()) for field in FIELDS)])
    with pq.ParquetWriter(file, schema) as writer:
        for rows in batches:
            writer.write_table(pa.Table.from_pylist(rows, schema))


def write_json_lines(file: BinaryIO, keys: Sequence[str], batches: Iterable[list[Row]]) -> None:
    file.writelines(map(msgspec.json.Encoder().encode_lines, batches))


def write_json(file: BinaryIO, keys: Sequence[str], batches: Iterable[list[Row]]) -> None:
    file.write(msgspec.json.encode({"rows": [row for rows in batches for row in rows]}) + b"\n")


WRITERS = {"csv": write_csv, "parquet": write_parquet, "jsonl": write_json_lines, "json": write_json}


def _as_text(value: str | None) -> str | None:
    return value and _FORMULA.sub("'", value)


def _dollars(nano_usd: int | None) -> str | None:
    return None if nano_usd is None else f"{Decimal(nano_usd).scaleb(-9):f}"
