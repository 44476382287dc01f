from tests.support.cluster import Topics
from tests.support.processes import run_cli
from tests.support.waiting import wait_for
from tests.unit.files.logs import Rollout, Transcript
from tests.unit.files.test_codex_logs import exec_run


def test_a_growing_folder_sent_again_and_again_counts_once_with_no_reject(environment, workers, tmp_path):
    worker = workers(environment, grace_seconds=1).wait_ready()
    logs = {"claude-code": Transcript().turn("p1").turn("p2"), "codex": Rollout().turn(2).turn(3)}
    app, sent = Topics(environment), 0

    def send(lines_left_out):
        nonlocal sent
        for format, log in logs.items():
            log.save(tmp_path / f"logs/{format}.jsonl", len(log.lines) - lines_left_out)
            run = run_cli(environment, "send", "--from", format, "--label", "user=a", tmp_path / "logs")
            assert run.returncode == 0
            sent += int(run.stderr.split()[1])

    send(lines_left_out=2)
    assert len(app.summaries(2)) == 2
    send(lines_left_out=0)
    summaries = app.summaries(4)
    send(lines_left_out=0)
    wait_for(lambda: worker.metric("duplicates_total") == sent - 12, "every repeat")
    assert (app.read("rejects"), len(app.summaries())) == ([], 4)
    for summary in summaries:
        (seen,) = summary["observed_by_model"]
        assert (summary["status"], summary["labels"]) == ("completed", {"user": "a"})
        assert (seen["call_count"], seen["usage"]["input_tokens"]) == (2, 2000)
        assert summary["cost_at_least_nano_usd"] > 0


def test_resumed_runs_of_codex_that_are_sent_one_at_a_time_add_up(environment, workers, tmp_path):
    app = Topics(environment)
    workers(environment, grace_seconds=1)
    for total in (1000, 2000, 3000):
        state = {"XDG_STATE_HOME": str(tmp_path / "state")}
        sent = run_cli(environment | state, "send", "--from", "codex", "-", input=exec_run(total))
        assert sent.returncode == 0, sent.stderr
    assert [one["reported_usage"]["input_tokens"] for one in app.summaries(3)] == [1000] * 3
