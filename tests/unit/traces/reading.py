"""Exports to summaries, through the same steps as in a deployment but with no broker."""

from io import BytesIO

from tests.support.otlp import JSON, encoded, export
from turnstream import accounting
from turnstream.accounting.memory import MemoryTurns
from turnstream.files.exports import SavedExports
from turnstream.model.tool_call import ToolCall

_RULES = accounting.Rules(grace_millis=1, idle_millis=1, closed_retention_millis=1, projection="off")


def records_of_files(*files, labels=()):
    exports = SavedExports(labels)
    problems = [(line, problem.detail) for file in files for line, problem in exports.add(BytesIO(file))]
    return list(exports.records()), problems


def records_of(*spans, labels=(), media_type=JSON, **source):
    records, problems = records_of_files(encoded(export(spans, **source), media_type), labels=labels)
    assert problems == []
    return records


def summarize(records):
    events = [record for record in records if not isinstance(record, ToolCall)]
    arrivals = [(event.runtime_job_id.encode(), event, None, None) for event in events]
    result = accounting.apply(MemoryTurns(), arrivals, _RULES, None, 1)
    assert [refusal.reason for refusal in result.refusals if refusal.reason != "capacity"] == []
    return result.summaries


def summaries_of(*spans, **options):
    return summarize(records_of(*spans, **options))


def summary_of(*spans, **options):
    [summary] = summaries_of(*spans, **options)
    return summary


def at_least(summary):
    """Calls, input and output."""
    entries = summary.observed_by_model
    return (
        sum(entry.call_count for entry in entries),
        sum(entry.usage.input_tokens or 0 for entry in entries),
        sum(entry.usage.output_tokens or 0 for entry in entries),
    )
