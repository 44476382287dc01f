"""The rows of a report: from the store, from the `serve` that has it, or from summaries at hand."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from itertools import islice
from pathlib import Path
from typing import IO, Any

import msgspec

from turnstream.errors import TurnstreamError
from turnstream.kafka.avro_tables import table_of
from turnstream.model.summary import Summary
from turnstream.model.times import LATEST
from turnstream.reports.cache_savings import cache_savings
from turnstream.reports.comparison import comparison
from turnstream.reports.hints import hints
from turnstream.reports.query import GRAINS, Query
from turnstream.reports.selection import Selection
from turnstream.reports.sums import ReportSums, Row
from turnstream.reports.turn_costs import turn_costs
from turnstream.settings import Settings
from turnstream.store.contents import SCHEMAS, Coverage, now_millis
from turnstream.store.database import Snapshot, StoreUnavailable, UsageStore
from turnstream.store.folder import ServeAddress, StoreFolder
from turnstream.store.tables import ROW_GROUP, placed

Question = Mapping[str, Any]
"""The arguments of `Query.parse`, `total` to ask for a total too, and `show` for one of `ANSWERS`."""

ANSWERS: dict[str, Callable[[Snapshot, Query], object]] = {
    "changes": comparison,
    "turn-costs": turn_costs,
    "cache": cache_savings,
}

_SERVE_SECONDS = 30


class _Heading(msgspec.Struct):
    """The first line of an answer."""

    warnings: list[str]
    hints: list[str]
    total: Row | None = None
    answer: Any = None


@dataclass
class Report:
    batches: Iterator[list[Row]]
    warnings: list[str]
    """Why turns may be missing."""
    hints: list[str]
    """About names in the question that no turn has."""
    total: Row | None
    answer: dict[str, Any] | None
    """In place of rows, if one of `ANSWERS` was asked for."""


def parse_question(question: Question) -> Query:
    """Raises `BadQuery`."""
    return Query.parse(**{name: value for name, value in question.items() if name not in ("total", "show")})


def write_answer(store: UsageStore, question: Question) -> IO[bytes]:
    """A temporary file with a heading, and then a line for each row.

    With it, a failure prints no half report, and a slow reader does not hold the store.
    """
    query, encoder = parse_question(question), msgspec.json.Encoder()
    with store.snapshot() as snapshot:
        if snapshot.freshness.problem and not snapshot.contents.sources["summaries"].complete_at:
            raise NeverRead(snapshot.freshness.problem)
        warnings = [] if store.is_final else list(_warnings(snapshot, query))
        heading = _Heading(warnings, [hint.text for hint in hints(snapshot, query)])
        batches: Iterable[list[Row]] = ()
        if answer := ANSWERS.get(question.get("show", "sums")):
            heading.answer = answer(snapshot, query)
        else:
            sums = ReportSums(snapshot, query)
            heading.total = sums.total() if query.by and question.get("total") else None
            batches = sums.batches()
        file = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
        file.write(encoder.encode_lines([heading]))
        file.writelines(map(encoder.encode_lines, batches))
    file.seek(0)
    return file


class NeverRead(TurnstreamError):
    """Kafka cannot be read, and the store has nothing from before to answer with."""


def of_the_topic(settings: Settings, question: Question, advance: Callable[[int], None]) -> Report:
    return _read(_answer(settings, question, advance))


def of_summaries(
    batches: Iterable[Sequence[Summary[int]]], question: Question, is_whole: Callable[[], bool] = lambda: True
) -> Report:
    """`is_whole` is as for `fill`."""
    query = parse_question(question)
    with tempfile.TemporaryDirectory() as folder, closing(UsageStore(Path(folder, "store"))) as store:
        undated = fill(store, batches, is_whole)
        report = _read(write_answer(store, question))
    if undated and (query.since or query.until or query.where.keys() & set(GRAINS)):
        report.warnings.append(f"turns that have no time, and so are in no period: {undated:,}")
    if not is_whole():
        report.warnings.append("some of the input was not read, so every sum is only a lower bound")
    return report


def fill(
    store: UsageStore, batches: Iterable[Sequence[Summary[int]]], is_whole: Callable[[], bool] = lambda: True
) -> int:
    """Fills a new store that follows no topic, and returns how many of the turns have no time.

    At the end, `is_whole` says whether these were all. If not, no sum is exact.
    """
    summaries, count, undated = (summary for batch in batches for summary in batch), 0, 0
    store.is_final = True
    while some := list(islice(summaries, ROW_GROUP)):
        table = placed(table_of(some, SCHEMAS["summaries"]), range(count, count := count + len(some)))
        store.advance("summaries", Coverage(), Coverage(), table)
        undated += sum(one.ended_at is None and one.closed_at is None for one in some)
    whole = Coverage(complete_at=now_millis(), lost_until=None if is_whole() else LATEST)
    store.advance("summaries", Coverage(), whole)
    return undated


def open_store(settings: Settings, folder: StoreFolder) -> UsageStore:
    if settings.archive_url is None:
        return UsageStore(folder.store)
    from turnstream.archive.history import ArchiveHistory  # it needs the `archive` extra

    return UsageStore(folder.store, ArchiveHistory(settings), origin=str(settings.archive_url))


def _warnings(snapshot: Snapshot, query: Query) -> Iterator[str]:
    fresh = snapshot.freshness
    if fresh.is_old:
        age = f"from {fresh.complete_at:%Y-%m-%d %H:%M:%S} UTC" if fresh.complete_at else "and not whole"
        yield f"this data is old, {age}, so no sum is exact: {fresh.problem or 'the store is behind'}"
    if fresh.unreadable_records:
        yield f"records that could not be read, and were passed over: {fresh.unreadable_records:,}"
    if Selection(snapshot, query).lost_until() is not None:
        yield (
            f"records up to {fresh.lost_until:%Y-%m-%d %H:%M:%S} UTC have expired or were lost, so a period "
            "that starts before then has only lower bounds; ask for a later one with --since"
        )


def _read(file: IO[bytes]) -> Report:
    heading = msgspec.json.decode(file.readline(), type=_Heading)
    return Report(_rows(file), heading.warnings, heading.hints, heading.total, heading.answer)


def _rows(file: IO[bytes]) -> Iterator[list[Row]]:
    with file:
        while lines := file.readlines(1 << 20):
            yield msgspec.json.Decoder().decode_lines(b"".join(lines))


def _answer(settings: Settings, question: Question, advance: Callable[[int], None]) -> IO[bytes]:
    folder, give_up = StoreFolder(settings), None
    while not folder.take():
        if address := folder.address():
            try:
                return _from_serve(address, question)
            except (OSError, HTTPException, StoreUnavailable) as failure:  # it may be stopping, or mending
                give_up = give_up or time.monotonic() + _SERVE_SECONDS
                if time.monotonic() > give_up:
                    raise TurnstreamError(
                        f"the `serve` that is using {settings.data_dir} gives no answer ({failure}); "
                        "run `report` where it runs, or with another TURNSTREAM_DATA_DIR"
                    ) from None
        time.sleep(0.2)
    with closing(folder), closing(open_store(settings, folder)) as store:
        with suppress(StoreUnavailable):  # damage shows only when it is read; the second try starts anew
            return _from_store(settings, store, question, advance)
        return _from_store(settings, store, question, advance)


def _from_store(
    settings: Settings, store: UsageStore, question: Question, advance: Callable[[int], None]
) -> IO[bytes]:
    from turnstream.store.follower import catch_up  # its logging is slow to import, and files need none

    try:
        catch_up(settings, store, advance)
    except StoreUnavailable:
        raise
    except TurnstreamError:
        pass  # the store's freshness has the problem
    return write_answer(store, question)


def _from_serve(address: ServeAddress, question: Question) -> IO[bytes]:
    with closing(HTTPConnection("127.0.0.1", address.port)) as connection:
        headers = {"Authorization": f"Bearer {address.password}"}
        connection.request("POST", "/report", msgspec.json.encode(question), headers)
        response = connection.getresponse()
        if response.status != 200:
            kind = TurnstreamError if response.status == 400 else StoreUnavailable
            raise kind(response.read().decode(errors="replace"))
        file = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
        shutil.copyfileobj(response, file)
        if str(file.tell()) != response.getheader("Content-Length"):
            raise StoreUnavailable("its answer was cut short")
    file.seek(0)
    return file
