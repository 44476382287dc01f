import itertools

import pytest

from tests.support.events import observation, outcome, transform
from tests.unit.accounting.harness import Books


def test_the_feed_has_each_accepted_event_once_and_in_order_then_the_summary():
    call = observation("j", "a", 500, context_limit_tokens=1000, context_occupancy_percent=1, history_bytes=9)
    books = Books("whole").take(transform("j", "t"), call, call, outcome("j", 1), observation("j", "late"))
    assert [one.kind for one in books.feed] == [
        "context_transform",
        "model_observation",
        "turn_outcome",
        "turn_usage",
    ]
    assert (books.feed[1].observation.context_occupancy_percent, books.feed[1].observation.history_bytes) == (
        50,
        9,
    )
    assert books.feed[3].usage.call_count == 1


@pytest.mark.parametrize(("opened", "closed"), list(itertools.product(["off", "legacy", "whole"], repeat=2)))
def test_a_summary_enters_only_a_feed_that_was_whole_at_both_ends(opened, closed):
    books = Books(opened).take(observation("j", "a")).reload()
    assert +books.turns.tally == {opened: 1}
    books.projection = closed
    books.take(outcome("j", 1))
    kinds = [one.kind for one in books.feed]
    assert ("turn_usage" in kinds) == (opened == closed == "whole")
    assert ("model_observation" in kinds, "turn_outcome" in kinds) == (opened != "off", closed != "off")
    assert (len(books.summaries), +books.turns.tally) == (1, {})
