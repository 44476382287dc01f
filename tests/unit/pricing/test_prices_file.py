import json
import re
from pathlib import Path

import pytest

from tests.support.processes import run_cli
from tests.unit.pricing.calls import charge, counts
from turnstream.errors import TurnstreamError
from turnstream.pricing.loading import load_prices

DOC = Path(__file__).parents[3] / "docs/reference/cost.md"
OWN = '[[price]]\nprovider = "openai"\nmodel = "gpt-4o"\ninput_mtok = 2\noutput_mtok = 8\n'
ADJUST = '[[adjust]]\nprovider = "openai"\nmodel = "gpt-4o"\npercent = 10\n'
LISTED, NEGOTIATED = 3_500_000, 2_800_000


@pytest.fixture
def file(tmp_path):
    return tmp_path / "prices.toml"


@pytest.fixture
def prices_of(file):
    def load(text):
        file.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_prices(file)

    return load


def test_the_docs_examples_load_and_price_as_they_say(prices_of):
    prices = prices_of("\n".join(re.findall(r"```toml\n(.*?)```", DOC.read_text(), re.DOTALL)))
    assert charge(prices, "anthropic", "claude-sonnet-4-5") == (4_500_000 * 85 // 100, None)
    assert charge(prices, "openai", "gpt-4o-2024-08-06") == (NEGOTIATED, None)
    assert charge(prices, "openai", "gpt-4o", service_tier="batch") == (NEGOTIATED // 2, None)
    assert charge(prices, None, "llama-3.3-70b") == (260_000, None)


def test_the_docs_first_example_costs_what_it_says():
    events, shown = re.findall(r"```jsonl?\n(.*?)```", DOC.read_text(), re.DOTALL)[:2]
    summary = json.loads(run_cli({}, "summarize", "-", input=events).stdout)["usage"]
    assert json.loads(shown).items() <= (summary | {"price_table": "genai-prices 0.4.2"}).items()


def test_an_own_price_is_not_discounted_and_lends_nothing_to_other_contexts(prices_of):
    prices = prices_of("discount_percent.openai = 12.5\n" + OWN)
    assert charge(prices, "openai", "GPT-4o") == (NEGOTIATED, None)
    assert charge(prices, "openai", "gpt-4o", service_tier="batch") == (None, "no_price")
    assert charge(prices, "openai", "gpt-4o-mini") == (183_750, None)
    assert charge(prices, "azure", "gpt-4o") == (LISTED, "no_price")


def test_a_price_for_one_context_leaves_the_others_to_the_table(prices_of):
    prices = prices_of(OWN + 'when = {service_tier = "scale"}')
    assert charge(prices, "openai", "gpt-4o", service_tier="scale") == (NEGOTIATED, None)
    assert charge(prices, "openai", "gpt-4o") == (LISTED, None)


def test_the_latest_price_that_has_begun_wins_and_before_the_first_the_table(prices_of):
    prices = prices_of(OWN + "from = 2026-06-01\n" + OWN.replace("= 2", "= 1") + "from = 2026-07-01")
    days = "2026-05-31T23:59:59.999Z", "2026-06-01T00:00:00Z", "2026-07-01T00:00:00Z", "2026-05-01T00:00:00Z"
    costs = [charge(prices, "openai", "gpt-4o", at=day)[0] for day in days]
    assert costs == [LISTED, NEGOTIATED, 1_800_000, LISTED]


def test_a_whole_name_wins_over_a_pattern(prices_of):
    prices = prices_of(OWN.replace("gpt-4o", "g*-*").replace("= 2", "= 0").replace("= 8", "= 0") + OWN)
    assert [charge(prices, "openai", name) for name in ("gpt-4o", "gpt-9", "o3-x")] == [
        (NEGOTIATED, None),
        (0, None),
        (None, "no_price"),
    ]


@pytest.mark.parametrize(
    ("provider", "written", "replied", "is_covered"),
    [
        ("anthropic", "claude-sonnet-4", "claude-sonnet-4-20250514", True),
        ("anthropic", "claude-3-5-haiku", "claude-3-5-haiku-20241022", True),
        ("azure", "o3", "o3-2025-04-16", True),
        ("in-house", "tuned", "tuned@20260101", True),
        ("anthropic", "claude-sonnet-4", "claude-sonnet-4-5-20250929", False),
        ("openai", "gpt-4o-2024-08-06", "gpt-4o-2024-11-20", False),
    ],
)
def test_a_name_covers_its_dated_names(prices_of, provider, written, replied, is_covered):
    prices = prices_of(OWN.replace("openai", provider).replace("gpt-4o", written))
    assert (charge(prices, provider, replied) == (NEGOTIATED, None)) is is_covered


def test_an_assumed_provider_does_not_vouch_for_a_call_that_ran_the_providers_tools(prices_of):
    prices = prices_of('assume_provider."gpt-*" = "openai"')
    searched = {"multi_pass": True, "billed_units": {"web_searches": 1}}
    assert charge(prices, None, "gpt-4o", multi_pass=True) == (LISTED, "usage_unknown")
    assert charge(prices, None, "gpt-4o", **searched) == (LISTED + 10_000_000, None)
    assert charge(prices, "openai", "gpt-4o", multi_pass=True) == (LISTED, None)


def test_long_contexts_and_units_of_ones_own(prices_of):
    more = "each.image_generations = 0.04\nlong_context = {above_input_tokens = 1000, input_mtok = 4}"
    prices = prices_of(OWN + more)
    assert [charge(prices, "openai", "gpt-4o", counts(size, 1))[0] for size in (1000, 1001)] == [
        2_008_000,
        4_012_000,
    ]
    images = {"image_generations": 2}
    assert charge(prices, "openai", "gpt-4o", billed_units=images) == (NEGOTIATED + 80_000_000, None)
    assert charge(prices, "azure", "gpt-4o", billed_units=images) == (LISTED, "no_price")


def test_an_adjustment_changes_list_prices_and_own_ones_from_its_day_on(prices_of):
    later = ADJUST.replace("10", "-50") + "from = 2027-01-04\n"
    for own, cost in (("", LISTED), (OWN, NEGOTIATED)):
        prices = prices_of(own + ADJUST + later)
        assert charge(prices, "openai", "gpt-4o-2024-08-06", at="2027-01-03T23:59:00Z") == (
            cost * 11 // 10,
            None,
        )
        assert charge(prices, "openai", "gpt-4o-2024-08-06") == (cost // 2, None)


def test_an_adjustment_prices_a_context_that_has_no_price(prices_of):
    window = {"price_context": {"completion_window": "8h"}}
    assert charge(load_prices(), "openai", "gpt-4o", **window) == (None, "no_price")
    prices = prices_of(ADJUST.replace("10", "-40") + 'when = {completion_window = "8h"}')
    assert charge(prices, "openai", "gpt-4o", **window) == (LISTED * 6 // 10, None)
    assert charge(prices, "openai", "gpt-4o") == (LISTED, None)


def test_an_own_price_holds_in_every_region_unless_it_names_one(prices_of):
    own = OWN.replace("openai", "azure")
    eu = {"price_context": {"region": "eu"}}
    assert charge(prices_of(own), "azure", "gpt-4o") == charge(prices_of(own), "azure", "gpt-4o", **eu)
    assert charge(prices_of(own), "azure", "gpt-4o") == (NEGOTIATED, None)
    prices = prices_of(own + own.replace("= 2", "= 1") + 'when = {region = "eu"}')
    assert charge(prices, "azure", "gpt-4o", **eu) == (1_800_000, None)
    assert charge(prices, "azure", "gpt-4o") == (None, "no_price")


def test_only_an_own_price_wins_over_a_stated_cost(prices_of):
    stated = {"stated_cost_nano_usd": 7}
    assert charge(prices_of("discount_percent.openai = 50\n" + ADJUST), "openai", "gpt-4o", **stated) == (
        7,
        None,
    )
    assert charge(prices_of(OWN), "openai", "gpt-4o", **stated) == (NEGOTIATED, None)
    assert charge(prices_of(OWN), None, "unheard-of", {}, stated_cost_nano_usd=0) == (0, None)


def test_a_bom_and_crlf_change_neither_the_prices_nor_their_name(prices_of):
    plain, saved = prices_of(OWN), prices_of(OWN.replace("\n", "\r\n").encode("utf-8-sig"))
    assert (saved.name, charge(saved, "openai", "gpt-4o")) == (plain.name, (NEGOTIATED, None))
    assert len({plain.name, prices_of(OWN.replace("8", "9")).name, load_prices().name}) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OWN.replace("openai", "xAI"), "line 2: price.provider: expected x-ai"),
        (OWN + OWN, "line 8: price.model: an earlier price"),
        (
            OWN + OWN.replace("output_mtok", "ouput_mtok"),
            "line 10: price.ouput_mtok: no such field; did you mean output_mtok",
        ),
        (OWN + OWN.replace('model = "gpt-4o"\n', ""), "line 6: price.model: missing"),
        (OWN.replace("8", "-8"), "line 5: price.output_mtok: expected a number from 0"),
        (OWN.replace("8", "nan"), "line 5: price.output_mtok: expected a number"),
        (OWN.replace("8", "true"), "line 5: price.output_mtok: expected a number"),
        (OWN.replace("8", '"$8"'), "line 5: price.output_mtok: expected a number"),
        (OWN.replace("8", "1e-999999"), "line 5: price.output_mtok: expected a number"),
        (OWN.replace("8", "8,5"), r"expected TOML: .*line 5"),
        (OWN.replace("input_mtok", "cache_read_mtok"), "line 1: price.input_mtok: missing"),
        (OWN + "cache_read_mtok = 1\ninput_audio_mtok = 3", "line 1: price.cache_audio_read_mtok: missing"),
        (OWN + 'from = "soon"', "line 6: price.from: "),
        (OWN + "when = {speed = 1}", "line 6: price.when: expected `str`"),
        (OWN + "each.web_searches = 1", "line 6: price.each.web_searches: .* web_searches_kcount"),
        (
            OWN + "[price.long_context]\ninput_mtok = 4",
            "line 6: price.long_context.above_input_tokens: missing",
        ),
        ('[[price]]\nprovider = "a"\nmodel = "b"', "line 1: price.input_mtok: missing"),
        (OWN.replace("[[price]]", "# ours\n[price]"), "line 2: price: expected `array`"),
        ("\r\n\r\n[discounts]\r\nopenai = 5\r\n", "line 3: discounts: no such field"),
        ("[discount_percent]\nopnai = 5", "line 2: discount_percent.opnai: .* did you mean openai"),
        ('[assume_provider]\ngpt-4.1 = "openai"', "line 2: assume_provider.gpt-4: .* in quotes"),
        ('[assume_provider]\nx = """\nnobody"""\ny = "openai"', "line 2: assume_provider.x: no provider"),
        (OWN.replace("gpt-4o", "gpt4o"), 'line 3: price.model: expected "gpt-4o"'),
        (OWN.replace("gpt-4o", "openai/gpt-4o"), 'line 3: price.model: expected "gpt-4o"'),
        (OWN.replace("gpt-4o", "gpt-4o "), "line 3: price.model: 'gpt-4o ' has a space"),
        (OWN.replace("gpt-4o", "gpt-4o\u200b"), "line 3: price.model: .* does not show"),
        (OWN.replace("openai", "mine "), "line 2: price.provider: .* has a space"),
        (OWN + 'when = {service-tier = "flex"}', "line 6: price.when: .* did you mean service_tier"),
        (OWN + 'assume.azure.region = "global"', "line 6: price.assume: move this line to the top"),
        ('assume.azur.region = "global"', "line 1: assume.azur: .* did you mean azure"),
        ('assume.azure.zone = "global"', "line 1: assume.azure.zone: expected one of .*region"),
        ('assume.anthropic.cache_ttl = "60m"', "line 1: assume.anthropic.cache_ttl: expected 5m or 1h"),
        (ADJUST.replace("10", "-101"), "line 4: adjust.percent: expected a number from -100"),
        (ADJUST.replace("gpt-4o", "gpt4o"), 'line 3: adjust.model: expected "gpt-4o"'),
        (ADJUST + 'hours = ["01:10-02:00"]', "line 5: adjust.hours: expected quarters"),
        (ADJUST + 'days = ["monday"]', "line 5: adjust.days: expected dates, or some of mon"),
        (ADJUST + ADJUST, "line 7: adjust.model: an earlier one"),
        (OWN.encode("utf-16"), "line 1: expected UTF-8"),
        ("#" * (1 << 20) + "\n", "at most 1 MiB"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_named_with_its_line_and_field(prices_of, text, message):
    with pytest.raises(TurnstreamError, match=f"prices.toml.*{message}"):
        prices_of(text)


def test_a_missing_file_names_the_setting(file):
    with pytest.raises(TurnstreamError, match="TURNSTREAM_PRICES_FILE: cannot read"):
        load_prices(file)


def test_the_command_shows_each_rate_and_where_it_comes_from(file):
    file.write_text("discount_percent.azure = 10\n\n" + OWN)
    environment = {"TURNSTREAM_PRICES_FILE": str(file)}
    rows = map(json.loads, run_cli(environment, "prices", "gpt-4o-2024-08-06").stdout.splitlines())
    inputs = {row["provider"]: (row["usd"], row["source"]) for row in rows if row["unit"] == "input_tokens"}
    assert inputs["openai"] == ("2", f"{file}, line 3")
    assert inputs["azure"] == ("2.25", f"{load_prices().name}, less 10%")
    run = run_cli(environment, "prices", "gpt-4o", "--provider", "anthropic")
    assert (run.returncode, "has no price at anthropic; it has one at azure" in run.stderr) == (1, True)
