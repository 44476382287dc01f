from datetime import timedelta

from tests.support.summaries import START, priced_turn
from turnstream.reports import turns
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
    found = store.ask(turns.turn, "a")
    assert (ids(found["children"]), found["input_tokens"]) == ("bc", 1)
    assert found["with_descendants"]["input_tokens"] == 1111
    assert found["by_model"][0]["cost_nano_usd"] == 1000
    assert store.ask(turns.turn, "nobody") is None


def test_a_family_too_deep_to_follow_has_only_a_lower_bound(store):
    store.add_turns(*(priced_turn(str(n), 1, parent_job_id=str(n - 1)) for n in range(12)))
    total = store.ask(turns.turn, "0")["with_descendants"]
    assert (total["input_tokens"], total["input_tokens_at_least"]) == (None, 9)


def test_an_unknown_turn_says_why(store):
    store.add_turns(priced_turn("a", count=2))
    assert "fewer observations were accepted" in store.ask(turns.turn, "a")["why"][0]


def test_a_session_is_near_its_window_by_its_own_latest_turn(store):
    def turn(job, session, minute, percent, **more):
        return priced_turn(job, percent, at=at(minute), window=100, session_id=session, **more)

    store.add_turns(
        *(turn("a", "compacted", 1, 99), turn("b", "compacted", 2, 20)),
        *(turn("c", "growing", 1, 85), turn("d", "growing", 2, 90)),
        *(turn("e", "delegating", 1, 95), turn("f", "delegating", 2, 5, parent_job_id="e")),
    )
    assert ids(store.ask(turns.near_their_window, Query(), 80, 9, 0)) == "ed"
    assert ids(store.ask(turns.near_their_window, Query(until=at(2)), 80, 9, 0)) == "aec"


def test_a_long_session_lists_its_latest_turns_and_sums_all(store, monkeypatch):
    store.add_turns(*(priced_turn(job, 1, at=at(minute)) for minute, job in enumerate("abc")))
    assert store.ask(turns.session, "s")["total"] == store.sums()[0]
    monkeypatch.setattr(turns, "SESSION_TURNS", 2)
    found = store.ask(turns.session, "s")
    assert (ids(found["rows"]), found["total"]["input_tokens"]) == ("bc", 3)
