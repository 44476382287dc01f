"""Through SIGKILLs of the worker and of `serve`, no turn is both open and closed, and none stays open."""

import random
import shutil
from datetime import UTC, datetime

import pytest

from tests.support.cluster import Topics
from tests.support.events import observation, outcome
from tests.support.serve import Serve
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(900)]

ROUNDS, TURNS, CALLS, TOKENS = 6, 40, 3, 100


def checked_rows(serve):
    """Each turn has a session of its own, so a turn that counted twice would show in its row."""
    rows = serve.json("/api/usage?by=session").get("rows", [])
    for row in rows:
        assert row["turns"] == 1 and row["input_tokens_at_least"] <= CALLS * TOKENS, row
        assert row["input_tokens"] in ((None,) if row["open_turns"] else (None, CALLS * TOKENS)), row
    return rows


def is_settled(serve):
    return [row["input_tokens"] for row in checked_rows(serve)] == [CALLS * TOKENS] * ROUNDS * TURNS


def events_of(round):
    """A turn makes a call in each of three rounds, and ends in the fourth."""
    for age in range(CALLS + 1):
        for number in range(TURNS if 0 <= round - age < ROUNDS else 0):
            job = f"{round - age}-{number}"
            event = observation(job, f"call-{age}", TOKENS) if age < CALLS else outcome(job, CALLS)
            yield event | {"session_id": job, "occurred_at": datetime.now(UTC).isoformat()}


def test_two_replicas_one_of_them_rebuilt(environment, workers, tmp_path):
    app, chance = Topics(environment), random.Random(1)
    worker = workers(environment, live_seconds=0.5)
    with Serve(tmp_path / "steady", environment) as steady, Serve(tmp_path / "killed", environment) as killed:
        for round in range(ROUNDS + CALLS):
            app.send(events_of(round))
            calls = TURNS * sum(min(round - first + 1, CALLS) for first in range(min(round + 1, ROUNDS)))
            if round % 2:
                worker.kill()
                worker.start()

            def has_every_call(serve, calls=calls):
                return sum(row["calls"] for row in checked_rows(serve)) == calls

            wait_for(lambda: has_every_call(chance.choice([steady, killed])), "the round's calls", 240)
            if round == 1:
                assert wait_for(
                    lambda: sum(row["open_turns"] for row in checked_rows(steady)) == 2 * TURNS, "open turns"
                )
            killed.kill()
            if round % 3 == 2:
                shutil.rmtree(killed.data_dir)
            killed.start()
        wait_for(lambda: is_settled(steady) and is_settled(killed), "every turn to be closed and exact", 240)
