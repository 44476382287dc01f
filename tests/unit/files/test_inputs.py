"""Files as people save them: each is read, or said not to have been."""

import bz2
import gzip
import json

import msgspec
import pytest

from tests.support import otlp
from tests.support.processes import run_cli
from tests.unit.files.logs import Reading, Rollout, Transcript
from tests.unit.providers.records import chat
from turnstream.cli.views import as_json
from turnstream.errors import TurnstreamError
from turnstream.files.memory import remembered
from turnstream.model.summary import with_datetimes


def events(job):
    ids = {"runtime_job_id": job, "session_id": "s", "turn_id": "}{", "generation": 0}
    usage = {"input_includes_cache": True, "input_tokens": 1000.0, "output_tokens": 10}
    return [
        ids | {"kind": "model_observation", "observation": {"id": "c", "usage": usage}},
        ids | {"kind": "turn_outcome", "outcome": {"status": "completed", "observation_count": 1}},
    ]


def lines(records):
    return "".join(json.dumps(one) + "\n" for one in records).encode()


def inputs(found):
    return [one.usage.input_tokens for one in found.summaries]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("events.jsonl.1", lines),
        ("EVENTS.JSONL", lines),
        ("events.jsonl.gz", lambda records: gzip.compress(lines(records))),
        ("events.jsonl-20260601.gz", lambda records: gzip.compress(lines(records))),
        ("array.json", lambda records: json.dumps(records).encode()),
        ("indented.json", lambda records: json.dumps(records, indent=2).encode()),
        ("joined.json", lambda records: "".join(map(json.dumps, records)).encode()),
        ("both.json", lambda records: "".join(json.dumps(one, indent=2) for one in records).encode()),
    ],
)
def test_an_ordinary_file_in_a_folder_is_read(tmp_path, name, write):
    (tmp_path / "today.jsonl").write_bytes(lines(events("a")))
    (tmp_path / "README.md").write_text("# Usage\n")
    (tmp_path / name).write_bytes(write(events("b")))
    found = Reading("events", tmp_path)
    assert (inputs(found), found.problems) == ([1000, 1000], [])


def test_a_linked_folder_is_read_once(tmp_path):
    for folder, job in [("logs", "a"), ("elsewhere", "b")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "events.jsonl").write_bytes(lines(events(job)))
    (tmp_path / "logs/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "logs")
    found = Reading("events", tmp_path / "logs")
    assert (inputs(found), found.problems) == ([1000, 1000], [])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("events.jsonl.bz2", bz2.compress(lines(events("b")))),
        ("events.log", lines(events("b"))),
        ("other.jsonl", lines([{"kind": "something_else"}])),
    ],
)
def test_a_file_that_may_hold_usage_and_is_not_read_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert [one[0] for one in Reading("events", tmp_path).problems] == [str(tmp_path / name)]


@pytest.mark.parametrize("format", ["events", "openai-chat", "claude-code", "codex", "otlp"])
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", lines(events("a")).decode().encode("utf-16"), "UTF-16"),
        ("a.jsonl", gzip.compress(lines(events("a"))), "gzip"),
        ("a.jsonl.gz", gzip.compress(lines(events("a")))[:-20], "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_gets_the_cause(tmp_path, format, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TurnstreamError, match=cause):
        Reading(format, tmp_path / name)


def test_the_summaries_that_tail_prints_are_read_back_but_never_sent(tmp_path):
    (summary,) = Reading("codex", Rollout().turn(2).save(tmp_path / "r.jsonl")).summaries
    (path := tmp_path / "tail.jsonl").write_bytes(msgspec.json.encode(as_json(with_datetimes(summary))))
    assert Reading("events", path).read_summaries == [summary]
    assert "only a worker" in Reading("events", path, to_send=True).problems[0][2]


def test_two_files_whose_first_replies_differ_only_in_their_time_are_two_turns(tmp_path):
    for name, created in (("a", 1_790_000_000), ("b", 1_790_000_060), ("copy-of-b", 1_790_000_060)):
        (tmp_path / f"{name}.json").write_text(json.dumps(chat("same") | {"created": created}))
    assert inputs(Reading("openai-chat", tmp_path)) == [100, 100]


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def test_with_no_path_both_agents_logs_are_found_in_their_usual_folders(home, monkeypatch):
    with pytest.raises(TurnstreamError, match=r"found no log in .*\.claude/projects"):
        Reading("claude-code codex")
    Transcript().turn("p").save(home / ".claude/projects/a/s.jsonl")
    Rollout(1).turn(2).save(home / ".codex/sessions/2026/06/01/r.jsonl")
    Rollout(3).turn(4).save(home / ".codex/archived_sessions/r.jsonl")
    assert Reading("claude-code codex").seen == [(2, 2000, 20)] * 3
    monkeypatch.setenv("CODEX_HOME", str(home / "elsewhere"))
    assert len(Reading("claude-code codex").seen) == 1


@pytest.mark.parametrize(
    "write",
    [
        lambda records: lines(records).replace(b"\n", b"\r"),
        lambda records: json.dumps(records).encode(),
        lambda records: "".join(json.dumps(one, indent=2) + "\n" for one in records).encode(),
    ],
    ids=["CR", "array", "indented"],
)
@pytest.mark.parametrize(
    ("format", "log"), [("codex", Rollout().turn(2)), ("claude-code", Transcript().turn("p"))]
)
def test_a_log_in_a_folder_is_reported_if_no_line_of_it_can_be_read(tmp_path, format, log, write):
    (tmp_path / "log.jsonl").write_bytes(write(log.lines))
    assert Reading(format, tmp_path).problems


def test_both_agents_logs_can_be_named_but_no_other_formats_go_together(tmp_path):
    logs = Transcript().turn("p").save(tmp_path / "s.jsonl"), Rollout().turn(2).save(tmp_path / "r.jsonl")
    run = run_cli({}, "summarize", "--from", "claude-code", "--from", "codex", *logs)
    assert (run.returncode, run.stderr, len(run.stdout.splitlines())) == (0, "", 2)
    with pytest.raises(TurnstreamError, match="expected one format"):
        Reading("events otlp", tmp_path)
    with pytest.raises(TurnstreamError, match="name the files"):
        Reading("otlp")


def test_what_was_sent_is_remembered_for_each_destination_and_past_a_torn_write(home):
    with remembered("here", None) as one, remembered("here", None) as beside_it:
        one["a"], beside_it["a"] = "later", "first"
    (path,) = home.rglob("*.jsonl")
    path.write_bytes(path.read_bytes() + b'\n{"b": "tor')
    with remembered("here", None) as memory:
        memory["c"] = "3"
    with remembered("here", None) as memory, remembered("there", None) as other:
        assert (memory, other) == ({"a": "first", "c": "3"}, {})


@pytest.mark.parametrize("indent", [None, 1])
def test_exports_with_nothing_between_them_are_read(tmp_path, indent):
    exports = (otlp.export([otlp.span(1, 0, otlp.chat(100, 10), trace=trace)]) for trace in (1, 2))
    (tmp_path / "traces.json").write_text("".join(json.dumps(one, indent=indent) for one in exports))
    found = Reading("otlp", tmp_path)
    assert (found.seen, found.problems) == ([(1, 100, 10)] * 2, [])


def test_a_rollout_that_has_lost_its_first_line_is_not_passed_over(tmp_path):
    log = Rollout().turn(2)
    del log.lines[0]
    (problem,) = Reading("codex", log.save(tmp_path / "r.jsonl").parent).problems
    assert "session_meta" in problem[2]


def test_a_report_is_exact_only_while_it_has_read_everything(tmp_path):
    def reported():
        run = run_cli({}, "report", tmp_path)
        row = json.loads(run.stdout)
        return run.returncode, row["input_tokens"], row["input_tokens_at_least"]

    (tmp_path / "a.jsonl").write_bytes(lines(events("a")))
    (tmp_path / "tail.jsonl").write_text(
        run_cli({}, "summarize", "-", input=lines(events("b")).decode()).stdout
    )
    assert reported() == (0, 2000, 2000)
    (tmp_path / "c.jsonl.bz2").write_bytes(bz2.compress(lines(events("c"))))
    assert reported() == (1, None, 2000)
