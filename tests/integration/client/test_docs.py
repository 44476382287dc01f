"""The examples of the pages on producing, formats and reading."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import anthropic
import duckdb

from tests.integration.client.app import totals
from tests.support import events
from tests.support.processes import run_cli
from tests.unit.providers.records import SECRET
from turnstream.model.decoding import decode_tool_call
from turnstream.model.events import FAILURE_CAUSES, ModelUsage, Observation, Outcome, Transform

DOCS = Path(__file__).parents[3] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_librarys_examples(app, options, monkeypatch):
    for name, value in app.environment.items():
        monkeypatch.setenv(name, value)
    client, messages = anthropic.Anthropic(**options), [{"role": "user", "content": SECRET}] * 30
    names = {"client": client, "model": "claude-sonnet-4-5", "messages": messages, "show": len}
    names |= {"system": SECRET, "output": SECRET * 999, "question": SECRET, "read_file": str}
    names["run_local_model"] = lambda _: (40, 5)
    names["agent"] = SimpleNamespace(
        run=lambda _: client.messages.create(model=names["model"], max_tokens=9, messages=messages)
    )
    summaries = []
    try:
        for code in examples("reference/producing.md", "python"):
            exec(code, names)
            summaries += [app.summary(names.pop(turn)) for turn in ("turn", "child") if turn in names]
    finally:
        names["emitter"].close()
    first, parent, child, queued, limited, declared, observed, tools, measured = summaries
    assert (totals(limited), limited.terminal_code) == ((2, 200, 20), "limit_exceeded")
    assert {totals(one) for one in (first, parent, child, queued, measured)} == {(1, 100, 10)}
    assert (totals(declared), totals(observed)) == ((1, 40, 5), (2, 200, 20))
    assert (first.context_limit_tokens, tools.unknown_reason) == (200_000, "no_observations")
    assert (child.parent_job_id, child.labels["customer"]) == (parent.runtime_job_id, "acme")
    assert measured.transform_count == 2


def test_the_wire_format_is_valid_and_complete():
    turn, tool_call = examples("reference/producing.md", "json")
    summary = json.loads(run_cli({}, "summarize", "-", input=turn).stdout)["usage"]
    assert (summary["usage"]["input_tokens"], summary["transform_count"]) == (900, 1)
    assert decode_tool_call(tool_call.encode()).tool == "read"
    fields = {
        field for kind in (ModelUsage, Observation, Outcome, Transform) for field in kind.__struct_fields__
    }
    assert fields | FAILURE_CAUSES <= set(
        re.findall(r"`(\w+)`", (DOCS / "reference/producing.md").read_text())
    )


def test_the_file_example():
    (session,) = examples("reference/formats.md", "console")
    file, format, shown = re.fullmatch(r".*?\n(.*)\$ .* --from (\S+).*'\n(.*)", session, re.DOTALL).groups()
    usage = json.loads(run_cli({}, "summarize", "--from", format, "-", input=file).stdout)["usage"]["usage"]
    assert [usage["input_tokens"], usage["output_tokens"]] == json.loads(shown)


def test_the_bill(app, tmp_path, monkeypatch):
    def turn(job, customer, models, count, time="2026-01-31T23:59:59Z", **fields):
        calls = [events.observation(job, f"c{n}", model=model) for n, model in enumerate(models)]
        calls += [events.observation(job, "odd", **fields)] if fields else []
        stamp = {"labels": {"customer": customer}, "occurred_at": time}
        return [one | stamp for one in (*calls, events.outcome(job, count))]

    turns = [
        turn("bill-1", "acme", ["large", "large", "small"], 3),
        turn("bill-2", "acme", ["large"], 1),
        turn("bill-lost-call", "acme", ["large"], 2),
        turn("bill-cut-stream", "acme", ["large"], 2, model="large", usage=None),
        turn("bill-nothing-seen", "zenith", [], 1),
        turn("bill-february", "acme", ["large"], 1, time="2026-01-31T23:30:00-01:00"),
    ]
    app.send(event for one in turns for event in one)
    for one in turns:
        app.summary(one[0]["runtime_job_id"])
    (tmp_path / "summaries.jsonl").write_text(run_cli(app.environment, "tail").stdout * 2)
    monkeypatch.chdir(tmp_path)
    (query,) = examples("guides/read-the-topic.md", "sql")
    rows = duckdb.connect().execute(query).fetchall()
    assert ("2026-02", "acme", "large", "exact", 1, 100, 10) in rows
    assert [row[1:] for row in rows if row[0] == "2026-01"] == [
        ("acme", "large", "exact", 3, 400, 40),
        ("acme", "large", "unknown: at least", 2, 100, 10),
        ("acme", "small", "exact", 1, 100, 10),
        ("zenith", None, "unknown: at least", 1, 0, 0),
    ]
