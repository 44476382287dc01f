from unittest.mock import patch

from tests.support.events import observation, outcome, transform, turn
from tests.unit.accounting.harness import GRACE, RETENTION, Books, summary_of
from turnstream.accounting import chunks, ledger, state


def labelled(event, *names):
    return event | {"labels": dict.fromkeys(names, "x")}


def test_twenty_thousand_calls_are_summed_in_small_values_and_one_more_is_refused():
    *calls, ending = turn("j", 20_000)
    books = Books().take(*calls).reload()
    assert max(len(state.encode(value)) for value in books.turns.changes.values()) < 2000
    assert books.take(calls[0], ending).summary["usage"]["input_tokens"] == 2_000_000
    assert books.duplicates == 1

    books = Books().take(*calls, observation("j", "extra"), outcome("j", 20_001)).wait(GRACE)
    assert books.refused == [("capacity", "observation")]
    assert (books.summary["unknown_reason"], books.summary["usage"]["input_tokens"]) == ("capacity", None)


def test_a_refused_transform_leaves_the_totals():
    books = Books().take(*(transform("j", str(number)) for number in range(10_001)))
    books.take(labelled(transform("k", "t"), *"abcdefghijklmnopq"), *turn("j"), *turn("k"))
    assert books.refused == [("capacity", "transform"), ("capacity", "labels")]
    assert [(one["transform_count"], one["call_count"]) for one in books.summaries] == [(10_000, 2), (0, 2)]


def test_the_label_limit_is_for_the_whole_turn():
    first = labelled(observation("j", "a"), *"abcdefghij")
    assert len(summary_of(first, labelled(outcome("j", 1), *"ijklmnop"))["labels"]) == 16
    over = summary_of(first, labelled(observation("j", "b"), *"klmnopq"), outcome("j", 2))
    assert (over["unknown_reason"], len(over["labels"])) == ("capacity", 10)


def test_models_past_sixty_four_share_an_entry_and_still_count():
    summary = summary_of(*(observation("j", str(n), model=f"m{n:02}") for n in range(70)), outcome("j", 70))
    rest, *named = summary["observed_by_model"]
    assert (rest["model"], rest["call_count"], rest["usage"]["input_tokens"], len(named)) == (
        None,
        6,
        600,
        64,
    )
    assert summary["usage"]["input_tokens"] == 7000


def test_a_sum_that_overflows_is_stored_and_stays_null():
    books = Books()
    for number in range(5):
        books.take(observation("j", str(number), 2**63 - 1, 1)).reload()
    summary = books.take(observation("j", "small", 1, 1), outcome("j", 6)).summary
    assert (summary["usage"]["input_tokens"], summary["usage"]["output_tokens"]) == (None, 6)
    assert summary["observed_by_model"][0]["usage"]["input_tokens"] is None


def test_long_turns_that_expire_together_are_deleted_a_few_at_a_time():
    books = Books().take(*(event for job in "abcde" for event in turn(job, 200)))
    sizes = [len(books.turns.changes)]
    with patch.object(ledger, "_CHUNKS_DELETED_AT_ONCE", 6):
        sizes += [len(books.wait(RETENTION).reload().turns.changes) for _ in range(3)]
    assert sizes == [20, 12, 4, 0]


def test_long_turns_that_do_not_fit_in_memory_together_still_know_their_repeats():
    jobs = [turn(job, 200)[:-1] for job in "abcd"]
    books = Books().take(*(event for events in jobs for event in events)).reload()
    with patch.object(chunks, "_KEPT_CHUNKS", 3):
        books.take(*(events[number] for number in (0, 70, 199) for events in jobs))
    assert books.duplicates == 12
    assert sum(getattr(value, "sealed", None) is not None for value in books.turns.changes.values()) == 1


def test_thirty_interleaved_turns_of_the_greatest_length_read_each_chunk_once():
    books = Books().take(*turn("0", 19_990)[:-1])
    stored = {key: state.encode(value) for key, value in books.turns.changes.items()}
    jobs = [str(number) for number in range(30)]
    books.turns.changes = {
        key[:-1] + job.encode(): state.decode(value) for job in jobs for key, value in stored.items()
    }
    with patch.object(books.turns, "load", wraps=books.turns.load) as load:
        books.take(*(observation(job, f"more-{number}") for number in range(3) for job in jobs))
    assert load.call_count == 30 * (19_990 // 64)
