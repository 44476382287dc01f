from collections import Counter
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.accounting import reference
from tests.unit.accounting.harness import IDLE, Books
from tests.unit.accounting.strategies import turns
from turnstream.accounting import chunks


def test_the_accounting_agrees_with_the_reference_model():
    reasons = Counter()

    @settings(max_examples=400)
    @given(turns("job-1"), turns("job-2"), st.data())
    def check(one, other, data):
        events = data.draw(st.permutations(one + other))
        timed = [(event, data.draw(st.sampled_from([None, 1000, 2000, 3000]))) for event in events]
        books, batch = Books(), []
        # Tiny chunks, so that short turns take the path of long ones too.
        with patch.object(chunks, "CHUNK_BYTES", data.draw(st.sampled_from([16, chunks.CHUNK_BYTES]))):
            for number, pair in enumerate(timed, 1):
                batch.append(pair)
                step = data.draw(st.sampled_from(["go on", "split", "reload"]))
                if step != "go on" or number == len(timed):
                    books.take(*[event for event, _ in batch], timestamps=[at for _, at in batch])
                    batch = []
                if step == "reload":
                    books.reload()
        books.wait(IDLE)

        expected = [
            reference.replay([p for p in timed if p[0]["runtime_job_id"] == job])
            for job in ("job-1", "job-2")
        ]
        for summary in books.summaries:
            for name in ("closed_at", "lines", "lines_are_complete", "cost_unknown_reason"):
                del summary[name]  # test_lines.py has the last three
            reasons[summary["unknown_reason"]] += 1
        assert sorted(books.summaries, key=lambda summary: summary["id"]) == [
            summary for summary, _, _ in expected
        ]
        assert sorted(reason for reason, _ in books.refused) == sorted(expected[0][1] + expected[1][1])
        assert books.duplicates == expected[0][2] + expected[1][2]
        assert not +books.turns.tally

    check()
    assert len(reasons) == 8, "every outcome but capacity was tried"
    assert reasons[None] > 100


@settings(max_examples=100)
@given(turns("job", faults=False), st.data())
def test_totals_do_not_depend_on_order_when_the_count_is_true(events, data):
    def totals(order):
        summary = Books().take(*order).summary
        return [summary[name] for name in ("usage", "call_count", "unknown_reason", "observed_by_model")]

    assert totals(data.draw(st.permutations(events))) == totals(events)
