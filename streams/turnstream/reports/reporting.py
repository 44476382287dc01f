"""The rows of a report: from the store, from the `serve` that has it, or from summaries at hand."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from itertools import count, islice
from pathlib import Path
from typing import IO, Any

import msgspec

from turnstream.errors import TurnstreamError
from turnstream.kafka.avro_tables import table_of
from turnstream.model.summary import Summary
from turnstream.model.times import to_datetime
from turnstream.reports.query import GRAINS, Query
from turnstream.reports.sums import Row, Sums
from turnstream.settings import Settings
from turnstream.store.database import SCHEMAS, Source, Store, Unavailable, placed
from turnstream.store.folder import Door, StoreFolder
from turnstream.store.follower import Follower

_BATCH_ROWS = 20_000
_DOOR_SECONDS = 30


class _Heading(msgspec.Struct):
    """The first line of an answer."""

    source: Source
    problem: str | None


def write_answer(store: Store, query: Query, problem: str | None) -> IO[bytes]:
    """A temporary file that says how fresh the store is, and then has a line for each row.

    With it, a failure prints no half report, and a slow reader does not hold the store.
    """
    file, encoder = tempfile.TemporaryFile(), msgspec.json.Encoder()  # noqa: SIM115 - the caller closes it
    with store.snapshot() as snapshot:
        file.write(encoder.encode_lines([_Heading(snapshot.contents.sources["summaries"], problem)]))
        for rows in Sums(snapshot, query).batches():
            file.write(encoder.encode_lines(rows))
    file.seek(0)
    return file


def of_the_topic(
    settings: Settings, question: Mapping[str, Any], advance: Callable[[int], None]
) -> tuple[Iterator[list[Row]], list[str]]:
    """The rows, and warnings about them. `question` holds the arguments of `Query.parse`."""
    file = _answer(settings, question, advance)
    heading = msgspec.json.decode(file.readline(), type=_Heading)
    complete_at, warnings = to_datetime(heading.source.complete_at), []
    if heading.problem and complete_at is None:
        file.close()
        raise TurnstreamError(heading.problem)
    if heading.problem:
        warnings.append(f"this data is old, from {complete_at:%Y-%m-%d %H:%M:%S} UTC: {heading.problem}")
    if heading.source.unreadable:
        warnings.append(f"records that are no summary, and were passed over: {heading.source.unreadable:,}")
    return _rows(file), warnings


def of_summaries(
    batches: Iterable[Sequence[Summary[int]]], query: Query
) -> tuple[Iterator[list[Row]], list[str]]:
    """The rows, and warnings about them."""
    summaries, places = (summary for batch in batches for summary in batch), count()
    whole, undated = Source(complete_at=0), 0
    with tempfile.TemporaryDirectory() as folder, closing(Store(Path(folder, "store"))) as store:
        store.advance("summaries", Source(), whole)
        while some := list(islice(summaries, _BATCH_ROWS)):
            table = placed(table_of(some, SCHEMAS["summaries"]), list(islice(places, len(some))))
            store.advance("summaries", whole, whole, table)
            undated += sum(one.ended_at is None for one in some)
        file = write_answer(store, query, None)
    file.readline()
    has_period = query.since or query.until or query.where.keys() & set(GRAINS)
    left_out = f"turns that have no time, and so are in no period: {undated:,}"
    return _rows(file), [left_out] if undated and has_period else []


def _rows(file: IO[bytes]) -> Iterator[list[Row]]:
    with file:
        while lines := file.readlines(1 << 20):
            yield msgspec.json.Decoder().decode_lines(b"".join(lines))


def _answer(settings: Settings, question: Mapping[str, Any], advance: Callable[[int], None]) -> IO[bytes]:
    folder, give_up = StoreFolder(settings), None
    while not folder.take():
        if door := folder.door():
            try:
                return _from_serve(door, question)
            except (OSError, HTTPException, Unavailable) as failure:  # it may be stopping, or mending
                give_up = give_up or time.monotonic() + _DOOR_SECONDS
                if time.monotonic() > give_up:
                    raise TurnstreamError(
                        f"the `serve` that is using {settings.data_dir} gives no answer ({failure}); "
                        "run `report` where it runs, or with another TURNSTREAM_DATA_DIR"
                    ) from None
        time.sleep(0.2)
    with closing(folder), closing(Store(folder.store)) as store:
        with suppress(Unavailable):  # damage shows only when it is read; the second try starts anew
            return _from_store(settings, store, Query.parse(**question), advance)
        return _from_store(settings, store, Query.parse(**question), advance)


def _from_store(settings: Settings, store: Store, query: Query, advance: Callable[[int], None]) -> IO[bytes]:
    try:
        Follower(settings, store, "summaries").catch_up(advance)
    except Unavailable:
        raise
    except TurnstreamError as problem:
        return write_answer(store, query, str(problem))
    return write_answer(store, query, None)


def _from_serve(door: Door, question: Mapping[str, Any]) -> IO[bytes]:
    with closing(HTTPConnection("127.0.0.1", door.port)) as connection:
        headers = {"Authorization": f"Bearer {door.password}"}
        connection.request("POST", "/report", msgspec.json.encode(question), headers)
        response = connection.getresponse()
        if response.status != 200:
            kind = TurnstreamError if response.status == 400 else Unavailable
            raise kind(response.read().decode(errors="replace"))
        file = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
        shutil.copyfileobj(response, file)
        if str(file.tell()) != response.getheader("Content-Length"):
            raise Unavailable("its answer was cut short")
    file.seek(0)
    return file
