"""A report's file as rows: the pages of an API's reply, or a CSV file from a console."""

import csv
import io
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from turnstream.errors import TurnstreamError
from turnstream.reconcile.cells import DateOrder, Row, date_order_of
from turnstream.reconcile.formats import Format, format_with

MAX_BYTES = 256 << 20
_LINES_BEFORE_HEADER = 20
_EXPECTED = "expected a usage or cost report of OpenAI or Anthropic, or OpenRouter's activity"
_SPACE = re.compile(r"\s*")


def read_report(path: Path, date_order: DateOrder | None) -> tuple[Format, Iterator[Row]]:
    """An idle period is a row that has only its times. Raises `TurnstreamError`, also while it is read."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise TurnstreamError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise TurnstreamError(f"{path}: expected at most {MAX_BYTES >> 20} MiB; export a shorter period")
    if b"\0" in raw[:1024]:
        raise TurnstreamError(
            f"{path}: expected JSON or CSV in UTF-8, not UTF-16 or a workbook; save it as CSV UTF-8"
        )
    text = raw.decode("utf-8-sig", errors="replace")  # all that is read from it is ASCII
    if text.lstrip().startswith(("{", "[")):
        return _of_json(path, text)
    return _of_csv(path, text, date_order)


def _of_json(path: Path, text: str) -> tuple[Format, Iterator[Row]]:
    decoder, end = json.JSONDecoder(parse_float=Decimal), 0
    results: list[dict[str, Any]] = []
    try:
        while (end := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            page, end = decoder.raw_decode(text, end)
            results += _results(page)
    except (ValueError, RecursionError) as error:
        raise TurnstreamError(f"{path}: expected JSON: {error}") from None
    rows = [Row(one, f"{path}, result {number}") for number, one in enumerate(results, 1)]
    formats = {format_with(row.values) for row in rows if not (row.values and row.is_idle)}
    if not formats:
        raise TurnstreamError(f"{path}: it has no result")
    if len(formats) > 1 or (format := formats.pop()) is None:
        raise TurnstreamError(f"{path}: {_EXPECTED}, and only one of them")
    return format, iter(rows)


def _results(value: object) -> Iterator[dict[str, Any]]:
    """Of a page, a bucket, or a list of either. Each has the times of its bucket."""
    if isinstance(value, list):
        for one in value:
            yield from _results(one)
    elif not isinstance(value, dict):
        yield {}
    elif "data" in value:
        yield from _results(value["data"])
    elif isinstance(value.get("results"), list):
        times = {name: one for name, one in value.items() if name.startswith(("start", "end"))}
        for result in value["results"] or [{}]:
            yield _flat(result) | times if isinstance(result, dict) else {}
    else:
        yield _flat(value)


def _flat(result: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in result.items():
        flat |= (
            {f"{name}_{inner}": one for inner, one in value.items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return flat


def _of_csv(path: Path, text: str, date_order: DateOrder | None) -> tuple[Format, Iterator[Row]]:
    for number, line in enumerate(islice(io.StringIO(text, newline=None), _LINES_BEFORE_HEADER)):
        for delimiter in ",;\t|":
            if format := format_with(_names(line.replace('"', "").split(delimiter))):
                return format, _csv_rows(path, text, format, number, delimiter, date_order)
    raise TurnstreamError(f"{path}: {_EXPECTED}, with the names of its columns")


def _csv_rows(
    path: Path, text: str, format: Format, skipped: int, delimiter: str, date_order: DateOrder | None
) -> Iterator[Row]:
    has_commas = delimiter != "," and re.search(rf'[{delimiter}]"?-?\d+,\d+"?(?:[{delimiter}\r\n]|$)', text)

    def rows(order: DateOrder | None) -> Iterator[Row]:
        reader = csv.reader(
            islice(io.StringIO(text, newline=None), skipped, None),
            delimiter=delimiter,
            strict=True,
            skipinitialspace=True,
        )
        try:
            header = _names(next(reader))
            for cells in reader:
                place = f"{path}, line {skipped + reader.line_num}"
                if not "".join(cells).strip():
                    continue
                (first,) = _names(cells[:1])
                if first == "total" or (first == header[0] and _names(cells) == header):
                    continue
                if "".join(cells[len(header) :]).strip():
                    raise TurnstreamError(f"{place}: it has more cells than the header")
                if (
                    len(cells) < len(header)
                    and not text.endswith(("\n", "\r"))
                    and next(reader, None) is None
                ):
                    raise TurnstreamError(f"{place}: the file ends in the middle of this row")
                values = dict(zip(header, map(str.strip, cells), strict=False))
                yield Row(values, place, bool(has_commas), order)
        except csv.Error as error:
            raise TurnstreamError(
                f"{path}, line {skipped + reader.line_num}: expected CSV: {error}"
            ) from None

    if date_order is None and "usage_date_utc" in format.marks:
        date_order = date_order_of(row.text("usage_date_utc") or "" for row in rows(None))
    return rows(date_order)


def _names(cells: list[str]) -> list[str]:
    return ["_".join(cell.lower().split()) for cell in cells]
