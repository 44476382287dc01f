import re
from pathlib import Path

import msgspec
import pytest

import turnstream
from tests.support.store import repriced
from tests.support.summaries import priced_turn, summaries_of
from turnstream.reports.hints import hints, values_of
from turnstream.reports.query import Query
from turnstream.store.scope import Scope

ACME = "acme'); --"
VIEWS = ("lines", "turns", "revisions", "steps")
PRICE = 123_457


@pytest.fixture(params=[0, 9], ids=["a label with a column", "one without"])
def shared(store, request):
    """Everything of the other customer has the word `secret` in it."""
    store.add_turns(priced_turn("secret-first", labels={f"secret-{n}": "x" for n in range(request.param)}))
    other = {"customer": "secret-globex", "secret-plan": "x"}
    turns = [
        priced_turn("secret-parent", labels=other),
        priced_turn("own", PRICE, labels={"customer": ACME}, parent_job_id="secret-parent"),
        priced_turn("own-child", PRICE, labels={"customer": ACME}, parent_job_id="own"),
        priced_turn("secret-child", labels=other, parent_job_id="own"),
    ]
    summaries, feed = summaries_of([event for events in turns for event in events], with_feed=True)
    store.add(summaries)
    store.add(feed, "feed")
    store.add([repriced(one, 1, PRICE * 1000) for one in summaries], "revisions")
    store.add_open(
        priced_turn("secret-open", labels=other), priced_turn("own-open", PRICE, labels={"customer": ACME})
    )
    return store


def everything(snapshot):
    return {view: snapshot.rows(f"FROM {view}") for view in VIEWS}


def test_nothing_of_another_customer_exists(shared):
    scope = Scope("customer", ACME)
    seen = shared.ask(everything, scope=scope)
    assert all(seen.values()) and b"secret" not in msgspec.json.encode(seen)
    parents = {turn["runtime_job_id"]: turn["parent_job_id"] for turn in seen["turns"]}
    assert parents == {"own": None, "own-child": "own", "own-open": None}
    assert shared.ask(lambda snapshot: snapshot.label_names, scope=scope) == ["customer"]
    assert shared.ask(values_of, "label.customer", 9, scope=scope) == [ACME]
    (hint,) = shared.ask(hints, Query.parse(where=["customer:secret-globe"]), scope=scope)
    assert hint.better is None and "globex" not in hint.text
    assert [row["turns"] for row in shared.sums("session", scope=scope)] == [3]
    assert shared.sums()[0]["turns"] == 7


def test_hidden_costs_are_nowhere(shared):
    cost = str(PRICE * 1000).encode()
    shown = shared.ask(everything, scope=Scope("customer", ACME))
    assert all(cost in msgspec.json.encode(rows) for rows in shown.values())
    scope = Scope("customer", ACME, hides_costs=True)
    assert cost not in msgspec.json.encode(shared.ask(everything, scope=scope))
    (row,) = shared.sums(where=["status:completed"], scope=scope)
    assert (row["cost_nano_usd"], row["cost_at_least_nano_usd"], row["input_tokens"]) == (None, 0, 2 * PRICE)


def test_a_label_that_no_turn_has_shows_nothing(shared):
    assert not any(shared.ask(everything, scope=Scope("tenant", ACME)).values())


def test_no_question_reads_a_table_past_the_views():
    package = Path(turnstream.__file__).parent
    readers = {
        file.name for file in package.rglob("*.py") if re.search(r"(FROM|JOIN) stored\.", file.read_text())
    }
    assert readers == {"database.py", "tables.py", "scope.py"}
