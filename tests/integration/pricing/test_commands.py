"""`reconcile` and `reprice`, as at the end of a month."""

import json
import random
import subprocess
import time
from datetime import UTC, datetime

import pytest
from confluent_kafka import TopicPartition
from msgspec.structs import replace

from tests.support.cluster import Topics
from tests.support.events import outcome, priced
from tests.support.processes import TURNSTREAM, run_cli
from tests.support.summaries import priced_turn, publish, summaries_of
from tests.support.waiting import wait_for
from tests.unit.accounting.harness import IDLE, Books
from tests.unit.reconcile import reports
from tests.unit.reconcile.test_comparing import DAYS, TOKENS, thousand_calls
from turnstream.kafka import clients, offsets


@pytest.fixture
def app(environment, tmp_path):
    (tmp_path / "prices.toml").touch()
    own = {
        "TURNSTREAM_DATA_DIR": str(tmp_path / "data"),
        "TURNSTREAM_PRICES_FILE": str(tmp_path / "prices.toml"),
    }
    return environment | own


def rows_of(run):
    return [json.loads(line) for line in run.stdout.splitlines()]


def total_cost(app):
    return rows_of(run_cli(app, "report"))[0]["cost_nano_usd"]


def test_a_price_difference_is_found_and_the_suggested_lines_mend_it(app, tmp_path):
    ours = [event | {"labels": {"key": "ours"}} for day in DAYS for event in thousand_calls(day)]
    summaries = summaries_of([*ours, *thousand_calls(DAYS[0], hour=15)])
    again = replace(summaries[0], lines=summaries[0].lines * 2)  # a second summary of a turn counts nowhere
    publish(Topics(app).settings, [*summaries, again])
    files = reports.saved(tmp_path, TOKENS, reports.console_costs(dict.fromkeys(DAYS, "5.61")))
    reconcile = "reconcile", *files, "--where", "label.key:ours"

    run = run_cli(app, *reconcile)
    assert (run.returncode, [row["verdict"] for row in rows_of(run)]) == (1, ["price_differs"] * 2)
    assert "percent = 10\n" in run.stderr
    (tmp_path / "prices.toml").write_text(run.stderr[run.stderr.index("[[adjust]]") :])

    dry = run_cli(app, "reprice")
    (change,) = rows_of(dry)
    assert (change["turns"], change["new_cost_at_least_nano_usd"]) == (3, 3 * 5_610_000_000)
    assert "3 of 3 turns would change" in dry.stderr
    assert "2 of 2 turns changed" in run_cli(app, "reprice", "--where", "label.key:ours", "--apply").stderr
    assert "1 of 3 turns would change" in run_cli(app, "reprice").stderr

    run = run_cli(app, *reconcile)
    assert (run.returncode, [row["verdict"] for row in rows_of(run)]) == (0, ["agrees"] * 2)


def test_a_period_selects_lines_and_late_calls_and_older_turns_are_counted(app, tmp_path):
    first, second, late = (
        priced("j", id, uncounted=id == "3") | {"occurred_at": f"2026-12-0{id}T10:00:00Z"} for id in "123"
    )
    books = Books()
    books.now = 1_797_000_000_000
    books.take(first, second, outcome("j", 2)).wait(IDLE).take(late)
    older = replace(summaries_of(priced_turn("old", at=datetime(2026, 12, 5, tzinfo=UTC)))[0], lines=[])
    settings = Topics(app).settings
    publish(settings, [older, *books.typed])
    publish(settings, books.revisions, settings.revisions_topic)
    (tmp_path / "prices.toml").write_text("discount_percent.anthropic = 50")

    run = run_cli(app, "reprice", "--since", "2026-12-02", "--apply")
    assert "1 of 2 turns changed" in run.stderr and "wholly or in part: 1." in run.stderr
    costs = [row["cost_at_least_nano_usd"] for row in rows_of(run_cli(app, "report", "--by", "day"))]
    assert costs == [450_000, 225_000, 225_000, 10**9]


def test_it_says_when_turns_of_the_period_may_have_expired(app):
    settings = Topics(app).settings
    publish(settings, summaries_of(priced_turn("j")) * 2)
    assert "expired" not in run_cli(app, "reprice").stderr
    admin, topic = clients.admin(settings), settings.turn_usage_topic
    ends = offsets.ends(admin, topic, range(settings.partitions))
    before = [TopicPartition(topic, partition, 1) for partition, end in ends.items() if end]
    for deletion in admin.delete_records(before).values():
        deletion.result()
    assert "expired" in run_cli(app, "reprice", "--since", "2020-01-01").stderr
    assert "expired" not in run_cli(app, "reprice", "--since", "2099-01-01").stderr


@pytest.mark.chaos
@pytest.mark.timeout(600)
def test_repricing_counts_once_across_kills_and_two_runs_at_once(app, tmp_path):
    settings, chance, turns = Topics(app).settings, random.Random(1), 150_000
    (one,) = summaries_of(priced_turn("j"))
    publish(settings, [replace(one, id=f"{n}/turn-usage", runtime_job_id=str(n)) for n in range(turns)])
    admin = clients.admin(settings)

    def written():
        return sum(offsets.ends(admin, settings.revisions_topic, range(settings.partitions)).values())

    def start():
        return subprocess.Popen([*TURNSTREAM, "reprice", "--apply"], env=app, stdout=subprocess.DEVNULL)

    for percent in (10, 30):
        (tmp_path / "prices.toml").write_text(f"discount_percent.anthropic = {percent}")
        at_start = written()
        for _ in range(3):
            before, run = written(), start()
            wait_for(lambda before=before: written() > before, "a revision")
            time.sleep(chance.random() / 10)
            run.kill()
            run.wait()
        assert written() - at_start < turns, "the kills came too late to prove anything"
        assert [run.wait() for run in (start(), start())] == [0, 0]
        assert total_cost(app) == turns * (100 - percent) * 10**7
        assert f"0 of {turns:,} turns changed" in run_cli(app, "reprice", "--apply").stderr
    assert total_cost(app | {"TURNSTREAM_DATA_DIR": str(tmp_path / "rebuilt")}) == turns * 70 * 10**7
