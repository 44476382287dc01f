import pytest

from tests.support.events import observation, outcome, turn, usage
from tests.unit.accounting.harness import IDLE, Books
from turnstream.model.money import dollars
from turnstream.model.summary import with_datetimes
from turnstream.model.totals import accounting_of

APART = usage(input_includes_cache=False)


def summary_of(*events):
    return with_datetimes(Books("whole").take(*events).wait(IDLE).feed[-1].usage)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (turn("j"), ("known", None)),
        ([outcome("j", 0, "failed")], ("empty", "no_observations")),
        ([outcome("j", 0, reported_usage=usage())], ("unknown", "no_observations")),
        ([outcome("j", None)], ("unknown", "no_observation_count")),
        ([observation("j", "a", 5, None), outcome("j", 1)], ("unknown", "missing_counts")),
        (
            [observation("j", "a"), observation("j", "b", usage=APART), outcome("j", 2)],
            ("unknown", "mixed_cache_conventions"),
        ),
        (
            [observation("j", "a"), observation("j", "b", 2**63 - 1), outcome("j", 2)],
            ("unknown", "sum_too_large"),
        ),
    ],
)
def test_a_turn_is_unknown_when_a_total_is_null_unless_it_made_no_call(events, expected):
    summary = summary_of(*events)
    assert accounting_of(summary) == expected


def test_dollars_keep_small_amounts_and_never_round_a_bound_up():
    amounts = 0, 1, 12_345, 10**7, 999_999_999, 1_234_567_891_234
    assert list(map(dollars, amounts)) == [
        "$0.00",
        "$0.000000001",
        "$0.0000123",
        "$0.01",
        "$1.00",
        "$1,234.57",
    ]
    assert dollars(12_349_999_999, at_least=True) == "≥ $12.34"
