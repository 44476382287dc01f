import msgspec
import pytest

from tests.support.events import outcome, priced
from tests.unit.accounting.harness import summary_of
from turnstream.explain.price_check import verdicts_on
from turnstream.model.summary import TurnUsage


@pytest.mark.parametrize(
    ("fields", "level", "said"),
    [
        ({}, "ok", "has a provider and a price"),
        ({"provider": None}, "warn", "no provider for claude-sonnet-4-5 in 1"),
        ({"provider": None, "model": None}, "warn", "no provider for an unnamed model in 1"),
        ({"model": "next-year"}, "warn", "for next-year (anthropic) in 1"),
    ],
)
def test_the_doctor_names_what_has_no_provider_or_price(fields, level, said):
    summary = msgspec.convert(summary_of(priced("j", "a", **fields), outcome("j", 1)), TurnUsage)
    (verdict,) = verdicts_on([summary])
    assert verdict[0] == level and said in verdict[1]
