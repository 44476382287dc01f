import json

import pytest

from tests.support.processes import run_cli
from tests.unit.files.logs import Reading, Transcript, account, at_least
from tests.unit.providers.records import SECRET, assistant
from turnstream.cli import summarizing
from turnstream.cli.files import Problems
from turnstream.cli.summarizing import summaries
from turnstream.files.logs import reading
from turnstream.model.events import OutcomeEvent

TURN = (2, 2000, 20)


def read(*paths, **options):
    return Reading("claude-code", *paths, **options)


def test_a_prompt_is_a_turn_with_lower_bounds_and_no_totals(tmp_path):
    found = read(Transcript().prompt("a-command").turn("p1").turn("p2").save(tmp_path / "s.jsonl"))
    assert (found.seen, found.problems) == ([TURN, TURN], [])
    first = found.summaries[0]
    assert (first.session_id, first.turn_id, first.status) == ("s-1", "p1", "completed")
    assert (first.usage.input_tokens, first.cost_nano_usd) == (None, None)
    assert first.cost_at_least_nano_usd == 2 * (100 * 3000 + 900 * 300 + 10 * 15_000)


def test_an_old_version_has_no_prompt_ids_and_no_final_output(tmp_path):
    log = Transcript(old=True).prompt("").reply("a").result().user(SECRET, isMeta=True).reply("b", "end_turn")
    found = read(log.turn("p2").save(tmp_path / "s.jsonl"))
    assert found.seen == [(2, 2000, 2)] * 2
    assert [one.status for one in found.summaries] == ["completed"] * 2
    assert found.events[0].observation.usage.output_tokens is None


def test_a_prompt_can_be_answered_twice_and_a_new_one_can_come_with_a_tools_result(tmp_path):
    log = Transcript().prompt("p1").reply("a", "end_turn").user(SECRET, isMeta=True).reply("b")
    log.prompt_id = "p2"
    assert read(log.result().reply("c").save(tmp_path / "s.jsonl")).seen == [TURN, (1, 1000, 10)]


def test_how_a_turn_ends(tmp_path):
    log = (
        Transcript().prompt("p1").reply("a").user([{"type": "text", "text": "[Request interrupted by user]"}])
    )
    synthetic = {"id": "x", "model": "<synthetic>", "content": [{"type": "text", "text": SECRET}]}
    log.prompt("p2").reply("b").add(
        type="assistant", message=synthetic, isApiErrorMessage=True, error="rate_limit"
    )
    log.done().prompt("p3").reply("c").prompt("p4").reply("d")
    found = read(log.save(tmp_path / "s.jsonl"))
    assert found.seen == [(1, 1000, 10)] * 4
    assert [(one.status, one.failure_cause) for one in found.summaries] == [
        ("cancelled", None),
        ("failed", "rate_limited"),
        ("uncertain", None),
        ("abandoned", None),
    ]


@pytest.mark.parametrize(("id", "provider"), [("01A", "anthropic"), ("bdrk_1", "aws"), ("vrtx_1", "google")])
def test_the_provider_comes_from_the_messages_id_unless_it_is_given(tmp_path, id, provider):
    path = Transcript().prompt("p").reply(id, speed="fast").save(tmp_path / "s.jsonl")
    call = read(path).events[0].observation
    assert (call.provider, call.price_context["speed"]) == (provider, "fast")
    assert read(path, provider="azure").events[0].observation.provider == "azure"


def with_subagent(old=False):
    parent = Transcript(old=old).turn("p1").prompt("p2").reply("spawn")
    child = Transcript(agent="a1", seconds=parent.seconds, old=old).prompt("p2").reply("c1")
    child.prompt_id = "p3"
    child.result().reply("c2", "end_turn")
    parent.seconds = child.seconds
    parent.add(type="progress", data={"type": "agent_progress", "message": child.lines[2]})
    parent.result(
        status="completed", agentId="a1", totalDurationMs=5, usage=child.lines[-1]["message"]["usage"]
    )
    return parent.reply("last", "end_turn").done(), child


@pytest.mark.parametrize("old", [False, True])
def test_a_subagent_is_a_child_turn_whose_calls_are_its_own(tmp_path, old):
    parent, child = with_subagent(old)
    parent.save(tmp_path / "s-1.jsonl")
    child.save(tmp_path / "s-1/subagents/agent-a1.jsonl")
    first, second, sub = read(tmp_path, to_send=True).summaries
    assert [at_least(one)[:2] for one in (first, second, sub)] == [(2, 2000)] * 3
    assert (sub.parent_job_id, sub.session_id, sub.status) == (second.runtime_job_id, "s-1", "completed")


@pytest.mark.parametrize("old", [False, True])
def test_a_resumed_session_counts_once_and_its_turns_stay_in_their_own_sessions(tmp_path, old):
    original = Transcript("z", old=old).turn("p1").turn("p2")
    original.save(tmp_path / "z.jsonl")
    original.resumed("a").turn("p3").save(tmp_path / "a.jsonl")
    from_the_middle = original.resumed("b")
    del from_the_middle.lines[:4]
    from_the_middle.turn("p4").save(tmp_path / "b.jsonl")
    found = sorted((one.session_id, at_least(one)[:2]) for one in read(tmp_path).summaries)
    assert found == [(session, (2, 2000)) for session in "abzz"]


@pytest.mark.parametrize("old", [False, True])
def test_sending_a_growing_folder_after_every_line_changes_nothing(tmp_path, old):
    parent, child = with_subagent(old)
    parent.prompt("p3").reply("x", "end_turn").reply("y", "end_turn")
    sent = []
    for now in sorted(line["timestamp"] for line in parent.lines + child.lines):
        for log, name in ((parent, "s-1.jsonl"), (child, "s-1/subagents/agent-a1.jsonl")):
            log.save(tmp_path / name, sum(line["timestamp"] <= now for line in log.lines))
        sent += read(tmp_path, to_send=True).events
    assert len({event.runtime_job_id for event in sent if isinstance(event, OutcomeEvent)}) == 3
    parent.save(tmp_path / "s-1.jsonl", hours_ago=1)
    sent += read(tmp_path, to_send=True).events
    assert sorted(account(sent).summaries, key=lambda one: one.started_at) == read(tmp_path).summaries


def test_a_turn_stays_in_its_session_when_the_original_goes_on_after_its_copy(tmp_path):
    original = Transcript("z").turn("p1")
    copy = original.resumed("a").turn("p2")
    copy.save(tmp_path / "a.jsonl")
    sent = read(original.save(tmp_path / "z.jsonl").parent, to_send=True).events
    original.seconds = copy.seconds
    sent += read(original.turn("p3").save(tmp_path / "z.jsonl").parent, to_send=True).events
    for found in (account(sent), read(tmp_path)):
        assert {one.turn_id: one.session_id for one in found.summaries} == {"p1": "z", "p2": "a", "p3": "z"}


@pytest.mark.parametrize("change", [{"type": "Assistant"}, {"sessionId": None}, {"message": {"usage": {}}}])
def test_counts_in_a_shape_that_we_do_not_know_are_reported(tmp_path, change):
    log = Transcript().turn("p")
    log.lines[2] |= change
    assert [line for _, line, _ in read(log.save(tmp_path / "s.jsonl")).problems] == [3]


def test_a_terminal_shows_progress_while_results_go_to_a_pipe(tmp_path, monkeypatch, capsys):
    for name in "abc":
        Transcript(name).turn(name).save(tmp_path / f"{name}.jsonl")
    monkeypatch.setattr(summarizing, "collect_seldom", lambda: None)
    list(summaries([tmp_path], "claude-code", Problems()))
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    list(summaries([tmp_path], "claude-code", Problems()))
    out, shown = capsys.readouterr()
    assert (out, "3 files read" in shown, "9 records read" in shown) == ("", True, True)


def test_a_side_question_that_replays_the_conversation_takes_none_of_its_calls(tmp_path):
    parent, aside = Transcript().turn("p1"), Transcript(agent="aside", seconds=100)
    aside.lines = [line | {"isSidechain": True, "agentId": "aside"} for line in parent.lines[:-1]]
    aside.prompt("p1").reply("own", "end_turn").save(tmp_path / "a.jsonl")
    parent.save(tmp_path / "b.jsonl")
    found = read(tmp_path)
    assert (found.seen, found.summaries[0].parent_job_id) == ([TURN, (1, 1000, 10)], None)


def test_what_follows_a_long_silence_is_another_turn_since_the_first_may_have_been_sent(tmp_path):
    log = Transcript().prompt("p").reply("a", "end_turn")
    sent = read(log.save(tmp_path / "s.jsonl", hours_ago=1), to_send=True).events
    log.seconds += 3600
    sent += read(log.reply("b", "end_turn").done().save(tmp_path / "s.jsonl"), to_send=True).events
    assert [one.status for one in account(sent).summaries] == ["completed"] * 2


def test_other_files_in_the_folder_do_no_harm_but_one_that_is_named_is_refused(tmp_path):
    Transcript().turn("p").save(tmp_path / "s.jsonl")
    (tmp_path / "history.jsonl").write_text(
        json.dumps({"display": SECRET, "sessionId": "s", "timestamp": 5}) + "\n"
    )
    (tmp_path / "sdk.jsonl").write_text(json.dumps(assistant("m")) + "\n")
    (tmp_path / "binary.jsonl").write_bytes(bytes(range(256)))
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "folder.jsonl").mkdir()
    (tmp_path / "gone.jsonl").symlink_to("nowhere")
    found = read(tmp_path)
    assert (found.seen, found.problems) == ([TURN], [])
    assert read(tmp_path / "sdk.jsonl").problems == [
        ("sdk.jsonl", 1, "record: expected the claude-code format; this looks like claude-sdk")
    ]


def test_a_damaged_line_is_reported_but_not_one_that_is_being_written(tmp_path):
    lines = Transcript().prompt("p").reply("a", text="\ud83d").text().splitlines(keepends=True)
    path = tmp_path / "s.jsonl"
    path.write_text("\ufeff" + "\n".join([*lines, lines[1][:300], lines[2][:300]]), newline="\r\n")
    found = read(path)
    assert found.seen == [(1, 1000, 10)]
    assert found.problems == [("s.jsonl", 7, "record: expected one JSON object a line, in UTF-8")]


def test_several_processes_give_the_same_summaries_as_one(tmp_path, monkeypatch):
    parent, child = with_subagent()
    parent.save(tmp_path / "s-1.jsonl")
    child.save(tmp_path / "s-1/subagents/agent-a1.jsonl")
    parent.resumed("copy").turn("p3").save(tmp_path / "copy.jsonl")
    other = Transcript("other").turn("p4").turn("p5")
    other.save(tmp_path / "cut.jsonl", lines=5)
    del other.lines[:3]
    other.save(tmp_path / "rest.jsonl")

    def summarized():
        batches = summaries([tmp_path], "claude-code", Problems(), labels={"user": "a"}, provider="google")
        return sorted((one for batch in batches for one in batch), key=lambda one: one.id)

    monkeypatch.setattr(summarizing, "collect_seldom", lambda: None)
    alone = summarized()
    monkeypatch.setattr(reading, "_BYTES_FOR_A_PROCESS", 1)
    monkeypatch.setattr(reading, "_cores", lambda: 2)
    monkeypatch.setattr(reading, "_read_log", None)  # only other processes can read now
    assert summarized() == alone
    assert sum(at_least(one)[0] for one in alone) == 12


def test_summarize_labels_and_prices_a_folder_and_names_no_project(tmp_path):
    path = Transcript().turn("p").save(tmp_path / f"-home-{SECRET}/s.jsonl")
    path.write_text(path.read_text() + f"{SECRET}\n")
    prices = tmp_path / "prices.toml"
    prices.write_text("[discount_percent]\nanthropic = 50\n")
    arguments = "summarize", "--from", "claude-code", "--label", "user=a=b", tmp_path
    run = run_cli({"TURNSTREAM_PRICES_FILE": str(prices)}, *arguments)
    summary = json.loads(run.stdout)["usage"]
    assert (summary["labels"], summary["cost_at_least_nano_usd"]) == ({"user": "a=b"}, 720_000)
    assert (run.returncode, run.stderr.partition(" ")[0]) == (1, "s.jsonl:8:")
    assert SECRET not in run.stdout + run.stderr


def test_a_subagents_calls_are_read_from_its_parents_log_only_if_its_own_is_missing(tmp_path):
    parent, child = with_subagent(old=True)
    progress = next(line for line in parent.lines if line["type"] == "progress")
    progress["data"] |= {"agentId": "a1", "prompt": SECRET * 200}
    parent.save(tmp_path / "s-1.jsonl")
    _, second, sub = read(tmp_path, to_send=True).summaries
    assert (at_least(sub)[:2], sub.parent_job_id, sub.status) == (
        (1, 1000),
        second.runtime_job_id,
        "completed",
    )
    child.save(tmp_path / "s-1/subagents/agent-a1.jsonl")
    whole = read(tmp_path).summaries
    assert [at_least(one)[:2] for one in whole] == [(2, 2000)] * 3
    assert whole[2].runtime_job_id == sub.runtime_job_id


@pytest.mark.parametrize("first_line", [0, 4])
def test_a_copy_adds_only_its_own_calls_after_its_original_was_sent_and_deleted(tmp_path, first_line):
    original, memory = Transcript("z").turn("p1"), {}
    path = original.save(tmp_path / "z.jsonl")
    sent = read(tmp_path, to_send=True, memory=memory).events
    copy = original.resumed("a")
    del copy.lines[:first_line]
    copy.turn("p2").save(tmp_path / "a.jsonl")
    path.unlink()
    sent += read(tmp_path, to_send=True, memory=memory).events
    assert [(one.session_id, at_least(one)) for one in account(sent).summaries] == [("z", TURN), ("a", TURN)]


def test_replies_that_a_relay_gives_one_id_are_told_apart_and_their_copies_are_not(tmp_path):
    first = Transcript("a").prompt("p1").reply("same", input_tokens=1).result()
    first.reply("same", "end_turn", input_tokens=2).done()
    first.save(tmp_path / "a.jsonl")
    first.resumed("copy").save(tmp_path / "copy.jsonl")
    other = Transcript("b", seconds=500).prompt("p2").reply("same", "end_turn", input_tokens=4).done()
    other.save(tmp_path / "b.jsonl")
    assert read(tmp_path).seen == [(2, 1803, 20), (1, 904, 10)]
