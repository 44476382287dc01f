from datetime import timedelta

from tests.support.events import observation, outcome, priced, transform
from tests.support.store import late_call, repriced
from tests.support.summaries import START, priced_turn, summaries_of, varied_events
from turnstream.model.figures import figures_of
from turnstream.reports import sessions, turn_details, turns
from turnstream.reports.query import Query


def at(minutes):
    return START + timedelta(minutes=minutes)


def ids(rows):
    return "".join(row["runtime_job_id"] for row in rows)


def test_turns_are_sorted_filtered_and_paged(store):
    store.add_turns(
        priced_turn("a", 300, at=at(1), window=10_000),
        priced_turn("b", 100, at=at(3), window=200),
        priced_turn("c", 200, at=at(2)),
    )
    assert [ids(store.ask(turns.listed, Query(), order, 9)) for order in turns.ORDERS] == [
        "bca",
        "acb",
        "bac",
    ]
    assert ids(store.ask(turns.listed, Query(), "cost", 1, 1)) == "c"
    assert (
        ids(store.ask(turns.listed, Query(where={"provider": ("anthropic",)}, until=at(3)), "time", 9))
        == "ca"
    )
    assert ids(store.ask(turns.listed, Query(where={"provider": ("openai",)}), "time", 9)) == ""


def test_a_turns_total_has_all_below_it_once(store):
    store.add_turns(
        priced_turn("a", 1, parent_job_id="d"),  # a circle
        priced_turn("b", 10, parent_job_id="a"),
        priced_turn("c", 100, parent_job_id="a"),
        priced_turn("d", 1000, parent_job_id="c"),
        priced_turn("other", 10_000),
    )
    found = store.ask(turn_details.turn, "a")
    assert (ids(found["children"]), found["input_tokens"]) == ("bc", 1)
    assert found["with_descendants"]["input_tokens"] == 1111
    assert found["by_model"][0]["cost_nano_usd"] == 1000
    assert store.ask(turn_details.turn, "nobody") is None


def test_a_family_too_deep_to_follow_has_only_a_lower_bound(store):
    store.add_turns(*(priced_turn(str(n), 1, parent_job_id=str(n - 1)) for n in range(12)))
    total = store.ask(turn_details.turn, "0")["with_descendants"]
    assert (total["input_tokens"], total["input_tokens_at_least"]) == (None, 9)


def test_an_unknown_turn_says_why(store):
    store.add_turns(priced_turn("a", count=2))
    assert "fewer observations were accepted" in store.ask(turn_details.turn, "a")["why"][0]


def test_a_session_is_near_its_window_by_its_own_latest_turn(store):
    def turn(job, session, minute, percent, **more):
        return priced_turn(job, percent, at=at(minute), window=100, session_id=session, **more)

    store.add_turns(
        *(turn("a", "compacted", 1, 99), turn("b", "compacted", 2, 20)),
        *(turn("c", "growing", 1, 85), turn("d", "growing", 2, 90)),
        *(turn("e", "delegating", 1, 95), turn("f", "delegating", 2, 5, parent_job_id="e")),
    )
    assert ids(store.ask(sessions.near_their_window, Query(), 80, 9, 0)) == "ed"
    assert ids(store.ask(sessions.near_their_window, Query(until=at(2)), 80, 9, 0)) == "aec"


def test_a_long_session_lists_its_latest_turns_and_sums_all(store, monkeypatch):
    store.add_turns(*(priced_turn(job, 1, at=at(minute)) for minute, job in enumerate("abc")))
    assert store.ask(sessions.session, "s")["total"] == store.sums()[0]
    monkeypatch.setattr(sessions, "SESSION_TURNS", 2)
    found = store.ask(sessions.session, "s")
    assert (ids(found["rows"]), found["total"]["input_tokens"]) == ("bc", 3)


def test_a_session_is_judged_by_the_last_turn_that_says_how_full_it_is(store):
    def without_counts(job, session, cause, *before):
        events = [
            *before,
            observation(job, "a", usage=None, failure_cause=cause),
            outcome(job, 1, "failed", failure_cause=cause),
        ]
        return [one | {"session_id": session, "occurred_at": at(2).isoformat()} for one in events]

    store.add_turns(
        *(
            priced_turn(name[0], 95, at=at(1), window=100, session_id=name)
            for name in ("compacted", "timed out")
        ),
        without_counts("x", "compacted", "timeout", transform("x", "t")),
        without_counts("y", "timed out", "timeout"),
        without_counts("o", "overflowed", "context_window_exceeded"),
    )
    assert ids(store.ask(sessions.near_their_window, Query(), 80, 9, 0)) == "ot"
    last_known = store.ask(sessions.session, "compacted")["last_known"]
    assert (last_known["runtime_job_id"], last_known["context_occupancy_percent"]) == ("x", None)


def test_under_a_model_a_turn_has_that_models_share_and_is_sorted_by_it(store):
    def mixed(job, small, large):
        return [
            priced(job, "a", small, 0, model="claude-haiku-4-5"),
            priced(job, "b", large, 0),
            outcome(job, 2),
        ]

    store.add_turns(mixed("a", 1, 9000), mixed("b", 30, 1), mixed("c", 20, 500))
    small = Query(where={"model": ("claude-haiku-4-5",)})
    rows = store.ask(turns.listed, small, "cost", 2)
    assert [(row["share"]["cost_nano_usd"], row["cost_nano_usd"]) for row in rows] == [
        (30_000, 33_000),
        (20_000, 1_520_000),
    ]
    assert ids(store.ask(turns.listed, small, "cost", 2, 2)) == "a"


def test_a_turn_shows_the_sum_of_its_lines_after_its_revisions(store):
    summaries = summaries_of(varied_events(12))
    first, second = [one for one in summaries if one.call_count][:2]
    revisions = [late_call(first, "x", second.lines), repriced(second, 1, 7), repriced(second, 1, 7)]
    store.add(summaries)
    store.add(revisions, "revisions")
    for summary in summaries:
        own = [one for one in revisions if one.runtime_job_id == summary.runtime_job_id]
        found, figures = store.ask(turn_details.turn, summary.runtime_job_id), figures_of(summary, own)
        assert (found["cost_nano_usd"], found["input_tokens"]) == (
            figures.exact("cost"),
            figures.exact("input_tokens"),
        )
        for name, figure in (("cost_at_least_nano_usd", "cost"), ("input_tokens_at_least", "input_tokens")):
            assert sum(line[name] for line in found["lines"]) == found[name] == figures.at_least[figure]
        assert len(found["revisions"]) == len({one.id for one in own})


def test_a_running_turn_is_listed_as_a_bound_and_makes_its_parents_total_one(store):
    store.add_turns(priced_turn("a", 5))
    store.add_open(priced_turn("b", 7, parent_job_id="a"), priced_turn("c", 9))
    rows = store.ask(turns.listed, Query(where={"status": ("open",)}), "cost", 9)
    assert [(row["cost_nano_usd"], row["cost_at_least_nano_usd"]) for row in rows] == [
        (None, 9000),
        (None, 7000),
    ]
    total = store.ask(turn_details.turn, "a")["with_descendants"]
    assert (total["input_tokens"], total["input_tokens_at_least"], total["open_turns"]) == (None, 12, 1)
    assert store.ask(turn_details.turn, "b")["is_open"]
