"""The spans and the traces' table of any released version open whole in this one.

`python -m tests.unit.traces.test_stored NUMBER` records what this code stores, as a new format.
"""

import json
import sys
from pathlib import Path

import pytest

from tests.support.otlp import chat, counted, span, tool, trace_id
from tests.unit.traces.reading import at_least, records_of, summarize
from tests.unit.traces.table import Table, by_trace
from turnstream.traces import spans

STORED = Path(__file__).parents[2] / "stored"
EVERY_FIELD = chat(100, 10) | {
    "gen_ai.usage.cache_read.input_tokens": 40,
    "gen_ai.usage.audio.input_tokens": 5,
    "gen_ai.response.id": "reply-1",
    "gen_ai.response.finish_reasons": ["stop"],
    "openai.response.service_tier": "flex",
    "session.id": "s-1",
    "turnstream.label.customer": "acme",
}
CLOSED = [span(1, 0, chat(1, 1), trace=1)]
OPEN = [span(1, 0, counted(1), trace=2), span(2, 1, EVERY_FIELD, trace=2), span(3, 1, tool("read"), trace=2)]
LONG = [span(id, 1, chat(id, 1), trace=3, failed=id == 2) for id in range(2, 152)]


@pytest.fixture(params=["traces-1"])
def recorded(request):
    def pairs(name):
        lines = (STORED / request.param / name).read_text().splitlines()
        return [tuple(map(bytes.fromhex, json.loads(line))) for line in lines]

    return pairs


def test_a_stored_table_finishes_its_open_traces_and_remembers_its_closed_ones(recorded):
    table = Table(recorded("traces-changelog.jsonl"))
    assert table.send(*CLOSED, OPEN[1], LONG[0]).late == []  # these come again, and count once
    records = table.wait(700).records
    assert records == records_of(*OPEN, *LONG)
    assert [at_least(one) for one in summarize(records)] == [(1, 100, 10), (150, sum(range(2, 152)), 150)]


def test_stored_span_records_are_read_whole(recorded):
    [(_, value)] = recorded("spans.jsonl")
    assert spans.decode_record(value).spans == by_trace(*OPEN)[trace_id(2)]


def record(target):
    target.mkdir()  # fails rather than overwrite a format that users may hold
    table = Table()
    table.send(*CLOSED)
    table.wait(30)
    table.send(*OPEN, *LONG)
    topics = {"traces-changelog": table.values.items(), "spans": spans.records_of(by_trace(*OPEN))}
    for name, pairs in topics.items():
        lines = [json.dumps([key.hex(), value.hex()]) + "\n" for key, value in pairs]
        (target / f"{name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    record(STORED / f"traces-{sys.argv[1]}")
