"""A turn's lines against its calls taken one at a time, with rates and rules that are written out here."""

import io
from collections import Counter
from datetime import UTC, datetime
from fractions import Fraction

import fastavro
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.events import observation, outcome, priced, usage
from tests.unit.accounting.harness import IDLE, Books
from turnstream.accounting import state
from turnstream.kafka import schemas
from turnstream.kafka.avro_batches import AvroWriter
from turnstream.model.figures import figures_of
from turnstream.model.limits import LINES_THAT_ALWAYS_FIT, MAX_COUNT, MAX_LINES_BYTES
from turnstream.model.lines import COUNTS
from turnstream.pricing.loading import load_prices

MIDNIGHT = 1_798_761_600_000  # 2027-01-01
HOUR, QUARTER = 3_600_000, 900_000
PRICES = """
[[price]]
provider = "p"
model = "tiered"
input_mtok = 1.0003
output_mtok = 4.0001
cache_read_mtok = 0.1001
cache_write_mtok = 1.25
long_context = { above_input_tokens = 1000, input_mtok = 2.0007, output_mtok = 6.0001 }

[[price]]
provider = "p"
model = "dated"
from = 2027-01-01
input_mtok = 0.5005
output_mtok = 1

[[price]]
provider = "p"
model = "dated"
input_mtok = 0.7007
output_mtok = 2
"""
# DeepSeek's prices are lower from 16:30 to 00:30 UTC.
CHEAP_FROM = datetime(2025, 6, 3, 16, 30, tzinfo=UTC).timestamp() * 1000
EDGES = [MIDNIGHT, MIDNIGHT + QUARTER, int(CHEAP_FROM), int(CHEAP_FROM) + 8 * HOUR]


def nano_usd_a_token(model, tokens_in, at):
    """Of fresh input, output, a cache read and a cache write."""
    if model == "tiered":
        fresh, output = ("2000.7", "6000.1") if tokens_in > 1000 else ("1000.3", "4000.1")
        return fresh, output, "100.1", "1250"
    fresh, output = ("500.5", "1000") if at >= MIDNIGHT else ("700.7", "2000")
    return fresh, output, fresh, fresh


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    file = tmp_path_factory.mktemp("prices") / "prices.toml"
    file.write_text(PRICES)
    return load_prices(file)


times = st.builds(lambda edge, off: edge + off, st.sampled_from(EDGES), st.sampled_from([-1, 0, 1, 60_000]))
amounts = st.sampled_from([0, 1, 333, 499, 500, 501, 999, 1000, 1001])
whole_calls = st.tuples(st.sampled_from(["tiered", "tiered", "dated"]), times, st.booleans(), *[amounts] * 4)


def take_in_any_order(prices, timed_calls, data):
    """Also with repeats and restarts."""
    events = [(observation("j", f"call-{n}", **fields), at) for n, (fields, at) in enumerate(timed_calls)]
    events += data.draw(st.lists(st.sampled_from(events), max_size=2))
    books = Books(prices=prices)
    for event, at in data.draw(st.permutations([*events, (outcome("j", len(timed_calls)), MIDNIGHT)])):
        books.take(event, timestamps=[at])
        if data.draw(st.sampled_from([False, False, False, True])):
            books.reload()
    (summary,) = books.typed
    return summary


def test_the_lines_add_up_to_a_plain_sum_of_the_calls(prices):
    shared = Counter()

    @settings(max_examples=150)
    @given(st.lists(whole_calls, min_size=1, max_size=12), st.data())
    def check(calls, data):
        timed_calls, costs, inputs = [], Counter(), Counter()
        for model, at, includes_cache, *counts in calls:
            fresh, output, read, written = counts
            whole = fresh + read + written
            given = usage(whole if includes_cache else fresh, output, input_includes_cache=includes_cache)
            given |= {"cache_read_input_tokens": read, "cache_write_input_tokens": written}
            timed_calls.append(({"provider": "p", "model": model, "usage": given}, at))
            rates = map(Fraction, nano_usd_a_token(model, whole, at))
            costs[model, at // QUARTER] += sum(
                count * rate for count, rate in zip(counts, rates, strict=True)
            )
            inputs[model, at // QUARTER] += whole
        summary = take_in_any_order(prices, timed_calls, data)
        for group, cost in costs.items():
            lines = [line for line in summary.lines if (line.model, line.period_start / QUARTER) == group]
            assert abs(sum(line.cost_at_least_nano_usd for line in lines) - cost) <= Fraction(len(lines), 2)
            assert sum(line.input_tokens for line in lines) == inputs[group]
        figures = figures_of(summary)
        assert (figures.calls, figures.why) == (len(calls), None)
        assert figures.exact("cost") == summary.cost_nano_usd
        assert summary.cost_nano_usd == sum(one.cost_at_least_nano_usd for one in summary.observed_by_model)
        shared[len(summary.lines) < len(calls)] += 1

    check()
    assert shared[True] > 30, "calls often share a line"


maybe = st.sampled_from([0, 10, 400, 400, 700, 300_000, None])
counts = st.fixed_dictionaries(
    {"input_includes_cache": st.sampled_from([True, False, None]), **dict.fromkeys(COUNTS[:5], maybe)}
)
shapes = st.fixed_dictionaries(
    {
        "served": st.sampled_from(
            [
                ("p", "tiered"),
                ("deepseek", "deepseek-chat"),
                ("anthropic", "claude-sonnet-4-5"),
                ("google", "gemini-2.5-flash"),
                ("p", "next-year"),
                (None, "tiered"),
            ]
        ),
        "usage": counts,
    },
    optional={
        "usage_at_least": counts,
        "cache_write_1h_input_tokens": maybe,
        "multi_pass": st.booleans(),
        "stated_cost_nano_usd": st.sampled_from([None, 0, 77]),
        "service_tier": st.sampled_from([None, "batch"]),
        "billed_units": st.dictionaries(st.sampled_from(["web_searches", "input_audio_tokens"]), maybe),
    },
)


@st.composite
def alike_calls(draw):
    """They give the same counts as one of a few, with other amounts, so they are apt to share a line."""

    def varied(value):
        if isinstance(value, dict):
            return {name: varied(one) for name, one in value.items()}
        return draw(st.sampled_from([value, value, 0, 10, 700])) if type(value) is int else value

    few = draw(st.lists(st.tuples(shapes, st.sampled_from(EDGES)), min_size=1, max_size=2))
    calls = []
    for shape, edge in draw(st.lists(st.sampled_from(few), min_size=2, max_size=6)):
        fields = varied(shape)
        fields["provider"], fields["model"] = fields.pop("served")
        calls.append((fields, edge + draw(st.sampled_from([0, 0, 1, -1]))))
    return calls


def test_calls_of_any_kind_come_to_the_same_together_as_in_a_turn_each(prices):
    reasons = Counter()

    @settings(max_examples=200)
    @given(alike_calls(), st.data())
    def check(calls, data):
        summary = take_in_any_order(prices, calls, data)
        together, books = figures_of(summary), Books(prices=prices)
        for job, (fields, at) in enumerate(calls):
            books.take(observation(str(job), "a", **fields), outcome(str(job), 1), timestamps=[at, at])
        alone = list(map(figures_of, books.typed))
        assert together.unknown == frozenset().union(*(one.unknown for one in alone))
        for figure, bound in together.at_least.items():
            slack = len(calls) if figure == "cost" else 0
            assert abs(bound - sum(one.at_least[figure] for one in alone)) <= slack, figure
        assert summary.lines == take_in_any_order(prices, calls, data).lines
        assert summary.cost_nano_usd == together.exact("cost")
        reasons[summary.cost_unknown_reason] += 1

    check()
    assert len(reasons) == 4


def test_turns_that_share_a_batch_get_what_each_gets_alone(prices):
    @settings(max_examples=100)
    @given(alike_calls())
    def check(calls):
        turns = [
            ([observation(str(job), "a", **fields), outcome(str(job), 1)], [at, at])
            for job, (fields, at) in enumerate(calls)
        ]
        apart, together = Books("whole", prices), Books("whole", prices)
        for events, times in turns:
            apart.take(*events, timestamps=times)
        events, times = ([item for part in parts for item in part] for parts in zip(*turns, strict=True))
        together.take(*events, timestamps=times)
        assert len(together.typed) == len(calls)
        assert (together.typed, together.feed) == (apart.typed, apart.feed)

    check()


def test_a_call_in_peak_hours_shares_no_line_with_one_outside_them():
    call = {"provider": "deepseek", "model": "deepseek-chat"}
    moments = [int(CHEAP_FROM) - 1, int(CHEAP_FROM), int(CHEAP_FROM)]
    books = Books().take(
        priced("j", "a", **call), priced("j", "b", **call), outcome("j", 2), timestamps=moments
    )
    dear, cheap = books.typed[0].lines
    assert (dear.period_start, cheap.period_start) == (CHEAP_FROM - QUARTER, CHEAP_FROM)
    assert dear.cost_at_least_nano_usd == 2 * cheap.cost_at_least_nano_usd


def lines_of(*events):
    (summary,) = Books().take(*events, timestamps=[MIDNIGHT + 5] * len(events)).wait(IDLE).typed
    shown = [(line.kind, line.model, line.input_tokens, line.period_start) for line in summary.lines]
    return shown, summary.lines_are_complete


def test_a_turn_with_no_call_has_one_empty_line():
    assert lines_of(outcome("j", 0)) == ([("empty", None, 0, MIDNIGHT)], True)
    assert lines_of(outcome("j", None)) == ([("empty", None, 0, MIDNIGHT)], False)


def test_the_providers_own_figure_adds_only_what_no_call_showed():
    snapshot = observation("j", "b", model="agent", scope="provider_snapshot", sequence=1)
    events = observation("j", "a", model="m"), snapshot, outcome("j", 2, reported_usage=usage(250))
    expected = [("calls", "m", 100), ("reported", None, 150), ("reported", "agent", 0)]
    assert lines_of(*events) == ([(*line, MIDNIGHT) for line in expected], False)


def avro_bytes_of_lines(summary):
    write = AvroWriter(schemas.packaged("TurnUsage"), b"").write
    whole, without = write([summary, msgspec.structs.replace(summary, lines=[])])
    assert fastavro.schemaless_reader(io.BytesIO(whole), schemas.packaged("TurnUsage").parsed)["lines"]
    return len(whole) - len(without)


def longest(name):
    return f"{name}".ljust(256, "x")


@pytest.mark.parametrize("calls", [LINES_THAT_ALWAYS_FIT, 200])
def test_the_lines_fit_with_every_field_at_its_limit(calls, tmp_path):
    file = tmp_path / "prices.toml"
    file.write_text(f'[[price]]\nprovider = "{longest("p")}"\nmodel = "{"*" * 256}"\ninput_mtok = 1\n')
    fields = {
        "provider": longest("p"),
        "service_tier": longest("tier"),
        "price_context": {longest(number): longest(number) for number in range(8)},
        "billed_units": dict.fromkeys(map(longest, range(16))),
        "usage": None,
        "usage_at_least": usage(MAX_COUNT, MAX_COUNT) | dict.fromkeys(COUNTS[:5], MAX_COUNT),
        "cache_write_1h_input_tokens": MAX_COUNT,
        "multi_pass": True,
    }
    events = [observation("j", str(number), model=longest(number), **fields) for number in range(calls)]
    events.append(observation("j", "last", scope="provider_snapshot", model=longest("agent"), sequence=1))
    books = Books(prices=load_prices(file)).take(*events)
    assert max(len(state.encode(value)) for value in books.turns.changes.values()) < 2 * MAX_LINES_BYTES
    (summary,) = books.take(outcome("j", calls + 1, reported_usage=usage())).typed
    assert MAX_LINES_BYTES // 2 < avro_bytes_of_lines(summary) <= MAX_LINES_BYTES
    assert sum(line.call_count for line in summary.lines) == calls
    assert [line.kind for line in summary.lines].count("overflow") == (calls == 200)


def test_calls_that_find_no_room_keep_the_totals_exact_in_one_last_line():
    calls = 5000
    events = [priced("j", str(number)) for number in range(calls)]
    books = Books().take(*events, timestamps=[MIDNIGHT + QUARTER * number for number in range(calls)])
    (summary,) = books.reload().take(outcome("j", calls)).typed
    *kept, last = summary.lines
    assert avro_bytes_of_lines(summary) <= MAX_LINES_BYTES
    assert len(kept) > 1000, "a turn of ten days keeps its quarters of an hour"
    assert (last.kind, last.model, last.period_start, last.cost_at_least_nano_usd) == (
        "overflow",
        *[None] * 3,
    )
    assert (last.call_count, last.input_tokens) == (calls - len(kept), 100 * (calls - len(kept)))
    assert (summary.usage.input_tokens, summary.lines_are_complete) == (100 * calls, False)
    assert (summary.cost_nano_usd, summary.cost_at_least_nano_usd) == (None, 450_000 * len(kept))
