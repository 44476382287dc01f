import json

import pyarrow
import pytest

from tests.support.processes import run_cli
from tests.unit.files.logs import Reading, Rollout, account, dated
from tests.unit.providers.records import SECRET, codex_turn

TURN = (2, 2000, 20)


def read(*paths, **options):
    return Reading("codex", *paths, **options)


def totals(found):
    return [(one.status, one.call_count, one.usage.input_tokens) for one in found.summaries]


def test_a_completed_turn_whose_steps_add_up_has_totals(tmp_path):
    found = read(Rollout().turn(2).turn(3).save(tmp_path / "r.jsonl"))
    assert (totals(found), found.problems) == ([("completed", 2, 2000)] * 2, [])
    last = found.summaries[1]
    assert (last.runtime_job_id, last.last_model) == (f"{dated(1)}:{dated(3)}", "gpt-5.4")
    assert (last.context_occupancy_percent, last.cost_nano_usd) == (
        25,
        2 * (100 * 2500 + 900 * 250 + 10 * 15_000),
    )


def skip_a_step(log):
    log.calls += 1


@pytest.mark.parametrize(
    "gap",
    [
        lambda log: log.add("compacted", message=SECRET),
        lambda log: log.event("context_compacted"),
        lambda log: log.lines.append("damaged"),
        skip_a_step,
    ],
)
def test_a_call_that_the_log_lacks_leaves_only_that_turn_with_lower_bounds(tmp_path, gap):
    log = Rollout().start(2).call()
    gap(log)
    found = read(log.call().done().turn(3).save(tmp_path / "r.jsonl"))
    assert totals(found) == [("completed", None, None), ("completed", 2, 2000)]
    assert found.seen == [TURN, TURN]


def test_only_a_completed_turn_whose_every_reply_was_counted_has_totals(tmp_path):
    log = Rollout().start(2).call().event("turn_aborted")
    log.start(3).call().event("error", message=SECRET, codex_error_info="usage_limit_exceeded").done()
    log.start(4).call().add("response_item", type="message", role="assistant").done()
    found = read(log.start(5).call().start(6).call().save(tmp_path / "r.jsonl"))
    statuses = ("cancelled", "failed", "completed", "uncertain", "abandoned")
    assert totals(found) == [(status, None, None) for status in statuses]
    assert (found.seen, found.summaries[1].failure_cause) == ([(1, 1000, 10)] * 5, "quota_exceeded")


def test_a_search_is_billed_with_its_call(tmp_path):
    found = read(Rollout().start(2).call("web_search_call").call().save(tmp_path / "r.jsonl"))
    assert [event.observation.billed_units for event in found.events] == [{"web_searches": 1}, None]


def test_a_forked_subagent_is_a_child_with_only_its_own_calls(tmp_path):
    parent = Rollout().turn(2).start(3).call()
    source = {"subagent": {"thread_spawn": {"parent_thread_id": dated(1)}}}
    fork = parent.forked(4, source=source).turn(5).save(tmp_path / "2026/06/01/b.jsonl")
    (alone,) = read(fork).summaries
    assert (alone.call_count, alone.session_id, alone.parent_job_id) == (
        2,
        dated(1),
        f"{dated(1)}:{dated(3)}",
    )
    parent.call().done().save(tmp_path / "2026/06/01/a.jsonl")
    Rollout(6, parent.seconds, source=source).turn(7).save(tmp_path / "2026/06/01/c.jsonl")
    found = read(tmp_path)
    assert totals(found) == [("completed", 2, 2000)] * 4
    assert [one.parent_job_id for one in found.summaries] == [None, None, *[alone.parent_job_id] * 2]


@pytest.mark.parametrize("keeps_times", [False, True])
def test_a_subagent_may_replay_part_of_its_parent_without_calling_itself_a_fork(tmp_path, keeps_times):
    parent = Rollout().turn(2).start(3).call()
    child = Rollout(4, parent.seconds, parent_thread_id=dated(1))
    stamp = {} if keeps_times else {"timestamp": child.lines[0]["timestamp"]}
    child.lines += [line | stamp for line in parent.lines[2:]]
    child.calls = parent.calls
    assert totals(read(child.turn(5).save(tmp_path / "r.jsonl"))) == [("completed", 2, 2000)]


def test_a_total_that_came_from_elsewhere_is_no_call(tmp_path):
    log = Rollout()
    log.calls = 50
    found = read(log.turn(2).turn(3).save(tmp_path / "r.jsonl"))
    assert (found.seen, [one.call_count for one in found.summaries]) == ([TURN, TURN], [None, 2])


def test_an_old_version_marks_no_turns_so_they_have_lower_bounds_and_a_fork_still_counts_once(tmp_path):
    parent = Rollout().turn(2).turn(3)
    for name, log in (("a", parent), ("b", parent.forked(4).turn(5))):
        log.lines = [line for line in log.lines if not line["payload"].get("type", "").startswith("task_")]
        log.save(tmp_path / f"{name}.jsonl")
    found = read(tmp_path)
    assert found.seen == [TURN] * 3
    assert {one.call_count for one in found.summaries} == {None}


def test_sending_a_growing_rollout_after_every_line_changes_nothing(tmp_path):
    log, sent = Rollout().turn(2).start(3).call().event("turn_aborted").turn(4), []
    for lines in range(len(log.lines) + 1):
        sent += read(log.save(tmp_path / "r.jsonl", lines).parent, to_send=True).events
    assert sorted(account(sent).summaries, key=lambda one: one.started_at) == read(tmp_path).summaries


def exec_run(input, thread="th"):
    usage = {"input_tokens": input, "cached_input_tokens": 0, "output_tokens": input // 100}
    lines = [
        {"type": "thread.started", "thread_id": thread},
        {"type": "turn.started"},
        {"type": "item.completed", "item": {"type": "agent_message", "text": SECRET}},
        {"type": "turn.completed", "usage": usage},
    ]
    return "".join(json.dumps(line) + "\n" for line in lines)


def test_a_resumed_exec_reports_what_it_added_to_its_thread(tmp_path):
    for name, text in {"a": exec_run(3500), "b": exec_run(1000), "copy": exec_run(1000)}.items():
        (tmp_path / f"{name}.jsonl").write_text(text)
    summaries = read(tmp_path).summaries
    assert sorted(one.reported_usage.input_tokens for one in summaries) == [1000, 2500]
    assert {one.unknown_reason for one in summaries} == {"provider_snapshot"}


def test_runs_of_one_thread_that_are_sent_one_by_one_never_add_up_their_totals(tmp_path):
    jobs = set()
    for total in (1000, 3500):
        (path := tmp_path / f"{total}.jsonl").write_text(exec_run(total))
        jobs |= {event.runtime_job_id for event in read(path, to_send=True).events}
    assert jobs == {"th:exec"}
    by_job = {one.runtime_job_id: one.reported_usage.input_tokens for one in read(tmp_path).summaries}
    assert by_job == {"th:exec": 1000, "th:exec-3500-35": 2500}


@pytest.mark.parametrize(("steps", "seen"), [(False, (3, 9000, 320)), (True, (3, 3000, 30))])
def test_a_compaction_that_a_newer_version_records_counts_once(tmp_path, steps, seen):
    log = Rollout().start(2).call()
    log.add("token_usage_record", response_id="resp_c", usage={"input_tokens": 7000, "output_tokens": 300})
    if steps:
        log.call()
    log.add("compacted", message=SECRET, compaction_response_id="resp_c").count()
    assert read(log.call().done().save(tmp_path / "r.jsonl")).seen == [seen]


def test_a_paid_tool_outside_the_response_leaves_the_cost_unknown(tmp_path):
    log = Rollout().start(2).call().event("item_completed", item={"type": "Extension", "kind": "web.search"})
    (turn,) = read(log.call().done().save(tmp_path / "r.jsonl")).summaries
    assert (turn.usage.input_tokens, turn.cost_nano_usd) == (2000, None)


def test_turns_whose_numbers_start_again_stay_apart(tmp_path):
    log = Rollout().turn(2).turn(2)
    for line in log.lines:
        line["payload"] |= {"turn_id": "1"} if "turn_id" in line["payload"] else {}
    assert totals(read(log.save(tmp_path / "r.jsonl"))) == [("completed", 2, 2000)] * 2


def test_a_fork_that_repeats_its_parents_only_call_does_not_own_it(tmp_path):
    fork = Rollout(4, forked_from_id=dated(1))
    fork.calls = 1
    assert read(fork.turn(5).save(tmp_path / "r.jsonl")).seen == [TURN]


@pytest.mark.parametrize("word", ["token_count", "event_msg"])
def test_counts_under_a_type_that_we_do_not_know_are_reported(tmp_path, word):
    log = Rollout().start(2).call().call().done()
    log.lines[-3] = json.loads(json.dumps(log.lines[-3]).replace(word, word.upper()))
    found = read(log.save(tmp_path / "r.jsonl"))
    assert ([line for _, line, _ in found.problems], totals(found)) == ([11], [("completed", None, None)])


def test_a_folder_may_mix_every_kind_of_codex_file_with_others(tmp_path):
    with pyarrow.output_stream(tmp_path / "r.jsonl.zst") as packed:
        packed.write(Rollout().turn(2).text().encode())
    (tmp_path / "same-thread.jsonl").write_text(exec_run(2000, dated(1)))
    (tmp_path / "server.json").write_text(json.dumps(codex_turn("1", (500, 500)), indent=1))
    (tmp_path / "history.jsonl").write_text(json.dumps({"session_id": "s", "text": SECRET}))
    found = read(tmp_path)
    assert ([one.runtime_job_id for one in found.summaries], found.problems) == (
        ["th:1", f"{dated(1)}:{dated(2)}"],
        [],
    )


def test_a_damaged_archive_is_reported_and_the_rest_is_read(tmp_path):
    (tmp_path / "a.jsonl.zst").write_text(SECRET)
    found = read(Rollout().turn(2).save(tmp_path / "b.jsonl").parent)
    assert (found.seen, found.problems) == (
        [TURN],
        [("a.jsonl.zst", 1, "cannot read a.jsonl.zst: it is damaged")],
    )


def test_exec_can_be_piped():
    run = run_cli({}, "summarize", "--from", "codex", "-", input=exec_run(700))
    assert (run.returncode, json.loads(run.stdout)["usage"]["reported_usage"]["input_tokens"]) == (0, 700)


def test_resumed_runs_that_are_sent_one_at_a_time_add_up_to_the_threads_total(tmp_path):
    memory, sent = {}, []
    for total in (1000, 2000, 1500, 3000, 2000):
        (path := tmp_path / "run.jsonl").write_text(exec_run(total))
        sent += read(path, to_send=True, memory=memory).events
    assert [one.reported_usage.input_tokens for one in account(sent).summaries] == [1000] * 3


def test_a_log_that_does_not_show_its_tier_has_only_a_bound_on_its_cost(tmp_path):
    (recorded,) = read(Rollout().turn(2).save(tmp_path / "a.jsonl")).summaries
    log = Rollout()
    log.settings = None
    (hidden,) = read(log.turn(2).save(tmp_path / "b.jsonl")).summaries
    assert (hidden.usage.input_tokens, hidden.cost_nano_usd) == (2000, None)
    assert 0 < hidden.cost_at_least_nano_usd <= recorded.cost_nano_usd
