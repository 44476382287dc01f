import pytest
from msgspec.structs import replace

from tests.support.events import observation, outcome, priced, transform, turn, usage
from tests.unit.accounting.harness import GRACE, IDLE, Books
from turnstream.model.figures import figures_of
from turnstream.model.revision import Revision, repriced_id

CALL = 450_000
WHOLE = [priced("j", "a"), outcome("j", 1)]


def after_close(events, *late):
    books = Books().take(*events).wait(IDLE).take(*late)
    assert {reason for reason, _ in books.refused} == {"late"}
    return books


def added(books):
    return [[(line.call_count, line.cost_at_least_nano_usd) for line in one.lines] for one in books.revisions]


def test_a_marked_call_adds_its_line_once_and_the_turn_is_no_longer_exact():
    late = priced("j", "b", uncounted=True) | {"occurred_at": "1970-01-01T00:20:00Z"}
    books = after_close(WHOLE, late, late)
    first, again = books.revisions
    assert (first.id, first.target, again.id) == ("j/late/b", "j/turn-usage", "j/late/b")
    assert (first.occurred_at, first.lines[0].period_start) == (1_200_000, 900_000)
    figures = figures_of(books.typed[0], books.revisions)
    assert (figures.calls, figures.at_least["cost"], figures.exact("cost")) == (2, 2 * CALL, None)
    assert figures.why == "late_call"


@pytest.mark.parametrize(
    ("events", "late"),
    [
        (WHOLE, priced("j", "b")),
        (WHOLE, priced("j", "a", 101, uncounted=True)),
        (WHOLE, priced("j", "b", uncounted=True) | {"turn_id": "another"}),
        (turn("j", 200), priced("j", "call-3", uncounted=True)),
        ([outcome("j", 1, reported_usage=usage())], priced("j", "b")),
        ([observation("j", "a", scope="provider_snapshot"), outcome("j", 2)], priced("j", "b")),
        ([priced("j", "a"), outcome("j", 2)], priced("j", "b", scope="provider_snapshot")),
    ],
)
def test_a_call_that_may_be_counted_already_adds_no_line(events, late):
    books = after_close(events, late)
    assert added(books) == [[]]
    assert not figures_of(books.typed[0], books.revisions).is_complete


@pytest.mark.parametrize("ending", [[], [outcome("j", 2)]])
def test_a_call_that_the_turn_was_still_waiting_for_needs_no_mark(ending):
    assert added(after_close([priced("j", "a"), *ending], priced("j", "b"))) == [[(1, CALL)]]


def test_a_long_turn_tells_a_new_id_from_its_own():
    assert added(after_close(turn("j", 200), priced("j", "new", uncounted=True))) == [[(1, CALL)]]


def test_a_marked_snapshot_is_a_call_or_without_a_sequence_the_rest_of_one():
    marked = {"scope": "provider_snapshot", "uncounted": True}
    books = after_close(WHOLE, priced("j", "b", sequence=1, **marked), priced("j", "c", **marked))
    assert added(books) == [[(1, CALL)], [(0, CALL)]]


def test_only_a_call_is_a_revision():
    assert not after_close(WHOLE, transform("j", "t"), outcome("j", 2), *WHOLE).revisions


def test_a_marked_call_that_overtakes_a_lost_one_does_not_take_its_place():
    books = Books().take(outcome("j", 1), priced("j", "b", uncounted=True))
    assert not books.summaries
    summary = books.wait(GRACE).summary
    assert (summary["cost_nano_usd"], summary["cost_at_least_nano_usd"]) == (None, CALL)


def test_the_highest_repricing_of_each_target_wins_once_that_target_is_there():
    books = after_close(WHOLE, priced("j", "b", uncounted=True))
    (summary,), (late,) = books.typed, books.revisions

    def repriced(target, number, cost):
        lines = [replace(late.lines[0], cost_at_least_nano_usd=cost)]
        id = repriced_id(target, number)
        return Revision(id=id, kind="repriced", runtime_job_id="j", target=target, number=number, lines=lines)

    revisions = [repriced(summary.id, 2, 20), repriced(summary.id, 1, 10), repriced(late.id, 1, 3)]
    assert figures_of(summary, revisions).exact("cost") == 20
    for order in ([*revisions, late], [late, *revisions[::-1]]):
        assert figures_of(summary, order).at_least["cost"] == 23
