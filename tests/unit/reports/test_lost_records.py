"""Whatever asks the store, nothing is exact that a lost summary may have had a share in."""

from datetime import timedelta

import pytest

from tests.support.summaries import START, priced_turn
from turnstream.model.times import to_millis
from turnstream.reports import turn_details
from turnstream.reports.overview import overview
from turnstream.reports.query import Query

LATER = START + timedelta(days=5)


@pytest.fixture
def expired(store):
    """The turn `gone` has left the topic, and its parent `early` has not."""
    acme = {"labels": {"customer": "acme"}}
    store.add_turns(
        priced_turn("gone", 1, parent_job_id="early", **acme),
        priced_turn("early", 10),
        priced_turn("late", 100, at=LATER, **acme),
    )
    store.add([], starts={0: 1})
    return store


def test_a_customers_total_in_the_overview(expired):
    def of_acme(since):
        found = expired.ask(overview, Query(("label.customer",), since=since))
        (total,) = (one.total for one in found.series if one.value == "acme")
        return total["input_tokens"], total["input_tokens_at_least"]

    assert (of_acme(START), of_acme(LATER)) == ((None, 100), (100, 100))


def test_a_parents_total(expired):
    early, late = (expired.ask(turn_details.turn, job) for job in ("early", "late"))
    assert (early["input_tokens"], early["with_descendants"]["input_tokens"]) == (10, None)
    assert late["with_descendants"]["input_tokens"] == 100


@pytest.mark.parametrize(
    "jobs, exact", [(["gone"], None), (["gone", "late"], None), (["early"], 10), (["late"], 100)]
)
def test_a_report_of_some_jobs(expired, jobs, exact):
    (row,) = expired.sums(where=[f"job:{job}" for job in jobs])
    assert row["input_tokens"] == exact


def test_a_parents_total_after_a_summary_that_cannot_be_read(store):
    store.add_turns(priced_turn("parent", 10), lost_until=to_millis(LATER))
    assert store.ask(turn_details.turn, "parent")["with_descendants"]["input_tokens"] is None
