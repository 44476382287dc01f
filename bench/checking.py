"""A figure counts only if the run's summaries are the workload's."""

import pyarrow.compute as pc

from bench.loads import COUNTS
from turnstream.errors import TurnstreamError
from turnstream.kafka import schemas
from turnstream.kafka.avro_tables import AvroTableReader
from turnstream.kafka.scanning import scan


def check_summaries(app, loads):
    if flaws := find_flaws(app, loads):
        raise TurnstreamError(f"the summaries disagree with the workload: {flaws}")


def find_flaws(app, loads, committed=None):
    """Every turn is owed once, with the right totals. With `committed` offsets, later turns may be absent."""
    expected = {job: closing for load in loads for job, closing in load.expected.turns.items()}
    return flaws_of(_read_totals(app.settings), expected, committed)


def check_count(what, found, expected):
    if found != expected:
        raise TurnstreamError(f"expected {expected:,} {what}, and found {found:,.0f}")


def flaws_of(summaries, expected, committed=None):
    """How many turns are doubled, wrong or missing, given each summary's job id and totals."""
    found = dict(summaries)
    flaws = {
        "doubled": len(summaries) - len(found),
        "wrong": sum(job not in expected or expected[job].totals != totals for job, totals in found.items()),
        "missing": sum(
            job not in found and (committed is None or closing.offset < committed.get(closing.partition, 0))
            for job, closing in expected.items()
        ),
    }
    return {flaw: count for flaw, count in flaws.items() if count}


def _read_totals(settings):
    reader, summaries = AvroTableReader(settings, schemas.packaged("TurnUsage")), []
    for records in scan(settings, settings.turn_usage_topic):
        table, unreadable = reader.read([record.value() for record in records])
        if unreadable:
            raise TurnstreamError(f"{settings.turn_usage_topic} holds a record that is no TurnUsage")
        columns = [table["call_count"], *(pc.struct_field(table["usage"], name) for name in COUNTS)]
        columns.append(table["cost_nano_usd"])
        totals = zip(*(column.to_pylist() for column in columns), strict=True)
        summaries += zip(table["runtime_job_id"].to_pylist(), totals, strict=True)
    return summaries
