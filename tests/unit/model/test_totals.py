import pytest

from tests.support.events import observation, outcome, priced, turn, usage
from tests.unit.accounting.harness import IDLE, Books
from turnstream.cli import views
from turnstream.explain.reasons import TOTAL_REASONS, why_cost, why_totals
from turnstream.model.money import dollars
from turnstream.model.summary import with_datetimes
from turnstream.model.totals import WHY_UNKNOWN, standing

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
    assert standing(summary) == expected
    assert (f"({expected[1]})" in "".join(why_totals(summary))) == (expected[0] == "unknown")


def test_every_reason_has_words():
    assert set(TOTAL_REASONS) == {*WHY_UNKNOWN, "other"}


def test_the_words_on_a_cost_name_the_models_to_mend():
    calls = priced("j", "a"), priced("j", "b", model="new"), priced("j", "c", model="ours", provider=None)
    _, bound, no_provider, no_price = why_cost(summary_of(*calls, outcome("j", 3)))
    assert ("≥ $0.00045" in bound, "for ours." in no_provider, "for new (anthropic)." in no_price) == (
        True,
    ) * 3


def test_a_tables_row_shows_bounds_and_says_why():
    def row(*events):
        summary = views.as_json(summary_of(*events))
        return [read(summary) for read in views.SUMMARY.values()][3:]

    cut = priced("j", "b", usage=None, model="other", auxiliary=True)
    assert row(priced("j", "a"), outcome("j", 1)) == ["claude-sonnet-4-5", 1, 100, 10, "$0.00045", None, ""]
    assert row(priced("j", "a"), cut, outcome("j", 2)) == [
        *("claude-sonnet-4-5 +1", 2, "? ≥100", "? ≥10", "≥ $0.00045", None, "missing_counts")
    ]
    assert row(outcome("j", 0)) == ["", "-", "-", "-", "-", "-", "no calls"]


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
