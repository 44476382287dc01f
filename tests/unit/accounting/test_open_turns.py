from tests.support.events import outcome, priced
from tests.unit.accounting.harness import GRACE, IDLE, Books
from turnstream.accounting import ledger

LIVE, CALL = 5000, 450_000


def written(books):
    """Each turn's cost so far, or the key that is deleted."""
    return [one if isinstance(one, bytes) else one.cost_at_least_nano_usd for one in books.open_turns]


def test_a_changed_turn_is_shown_at_most_once_in_the_period_and_deleted_at_its_close():
    books = Books(live=LIVE).take(priced("j", "a")).wait(LIVE - 1).take(priced("j", "b"))
    assert written(books) == []
    assert written(books.wait(1)) == [2 * CALL]
    assert written(books.take(priced("j", "c")).wait(LIVE - 1)) == [2 * CALL]
    assert written(books.wait(1)) == [2 * CALL, 3 * CALL]
    assert written(books.take(outcome("j", 3))) == [2 * CALL, 3 * CALL, b"j"]
    shown = books.open_turns[0]
    assert (shown.closed_at, shown.cost_nano_usd, shown.lines_are_complete) == (None, None, False)
    assert books.summary["cost_nano_usd"] == 3 * CALL


def test_a_repeat_is_no_change_and_showing_puts_no_close_off():
    books = Books(live=LIVE).take(priced("j", "a")).wait(LIVE).take(priced("j", "a")).wait(IDLE - LIVE - 1)
    assert (written(books), books.summaries) == ([CALL], [])
    assert (written(books.wait(1)), books.summary["status"]) == ([CALL, b"j"], "abandoned")


def test_a_short_turn_writes_nothing_and_leaves_no_reminder():
    books = Books(live=LIVE).take(priced("j", "a")).wait(LIVE - 1).take(outcome("j", 1))
    assert (books.turns.reminders, written(books.wait(IDLE))) == ({}, [])


def test_the_next_owner_shows_a_change_that_the_last_one_did_not():
    books = Books(live=LIVE).take(priced("j", "a"))
    books.turns.reminders.clear()
    assert (written(books.wait(LIVE + GRACE)), books.summaries) == ([CALL], [])
    assert written(books.wait(GRACE)) == [CALL]


def test_reminders_are_bounded_and_every_turn_is_still_shown(monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_REMINDERS", 3)
    books = Books(live=LIVE).take(*(priced(job, "a") for job in "abcde"))
    assert len(books.turns.reminders) == 3
    assert sorted(one.runtime_job_id for one in books.wait(LIVE).wait(GRACE).open_turns) == list("abcde")


def test_once_it_is_turned_off_nothing_is_shown_and_what_was_is_still_deleted():
    books = Books(live=LIVE).take(priced("j", "a")).wait(LIVE).take(priced("j", "b"))
    books.live = 0
    books.take(priced("k", "a")).wait(LIVE + GRACE).take(outcome("j", 2), outcome("k", 1))
    assert written(books) == [CALL, b"j"]
