"""Where 64 bits end. The compiled build must give what Python's integers give."""

import pytest

from tests.support.events import observation, outcome
from tests.unit.accounting.harness import Books
from tests.unit.pricing.calls import counts
from turnstream.pricing.loading import load_prices

MOST = 2**63 - 1
EDGES = [0, 2**31, 2**32 + 1, MOST // 8000, MOST // 2000, MOST // 2000 + 1, 2**62, MOST]


def own_prices(tmp_path, input_rate):
    file = tmp_path / "prices.toml"
    file.write_text(f'[[price]]\nprovider = "p"\nmodel = "m"\ninput_mtok = {input_rate}\noutput_mtok = 8\n')
    return load_prices(file)


def cost(prices, usage):
    call = observation("j", "a", provider="p", model="m", usage=usage)
    return Books(prices=prices).take(call, outcome("j", 1)).summary["cost_nano_usd"]


@pytest.mark.parametrize("includes_cache", [True, False])
def test_a_cost_never_wraps(tmp_path, includes_cache):
    prices = own_prices(tmp_path, 2)
    for tokens in EDGES:
        for output in EDGES:
            usage = counts(tokens, output, read=tokens, includes_cache=includes_cache)
            exact = 2000 * tokens * (1 if includes_cache else 2) + 8000 * output
            assert cost(prices, usage) == (exact if exact <= MOST else None)


def test_a_rate_that_is_too_wide_for_64_bits_still_prices(tmp_path):
    prices = own_prices(tmp_path, "999999.000000000000000001")
    assert cost(prices, counts(3, 1)) == 3 * 999_999_000 + 8000


def test_sums_past_64_bits_are_null(tmp_path):
    books = Books(prices=own_prices(tmp_path, 2))
    calls = [observation("j", id, provider="p", model="m", usage=counts(2**62, 1)) for id in "abcd"]
    summary = books.take(*calls, outcome("j", 4)).summary
    assert (summary["usage"]["input_tokens"], summary["usage"]["output_tokens"]) == (None, 4)
    assert (summary["cost_nano_usd"], summary["cost_at_least_nano_usd"]) == (None, None)


@pytest.mark.parametrize("output", [1, MOST])
def test_a_floor_that_contradicts_the_counts_has_no_cost_whatever_their_width(tmp_path, output):
    books = Books(prices=own_prices(tmp_path, 2))
    served = {"provider": "p", "model": "m"}
    usage, floor = counts(1000, output, write=None), {"cache_write_input_tokens": 1001}
    calls = (
        observation("j", "a", **served, usage=counts(1, 1)),
        observation("j", "b", **served, usage=usage, usage_at_least=floor),
    )
    summary = books.take(*calls, outcome("j", 2)).summary
    assert (summary["cost_nano_usd"], summary["cost_at_least_nano_usd"]) == (None, 10_000)
