"""The reports that providers give, told apart by their fields, and what one row of each says."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal

from turnstream.pricing.offers import DAY
from turnstream.reconcile.cells import Row

Kind = Literal["tokens", "embeddings", "cost"]
"""What a report tells of a day. OpenAI has a report of its own for the tokens of embeddings."""

_GENERATION_ID = re.compile(r"gen-(\d{10})-", re.ASCII)
_FIGURE = re.compile(
    r"tokens|amount|cost(?!_type)|^usage$|requests|_count|inference$|quantity$|^api_key_disabled"
)


@dataclass(frozen=True)
class Entry:
    """Input includes the cache. None is what the report does not tell."""

    model: str | None
    figures: dict[str, int] = field(default_factory=dict)
    """Under the names of our reports' fields."""
    usd: Decimal | None = None


@dataclass(frozen=True)
class Format:
    name: str
    provider: str
    marks: tuple[str, ...]
    """The fields that it is known by. The second is its main figure, which no row may lack."""
    kinds: tuple[Kind, ...]
    read: Callable[[Row], Entry]
    period: Callable[[Row], tuple[int, int]]
    rounding_usd: Decimal = Decimal(0)
    """How far a row's cost may be from the truth."""
    lists_idle_periods: bool = False
    is_by_call: bool = False

    @property
    def has_distinct_rows(self) -> bool:
        """Its rows have ids. Anthropic's console has only names, which two API keys may share."""
        return "usage_date_utc" not in self.marks


def format_with(fields: Collection[str]) -> Format | None:
    return next((one for one in FORMATS if all(mark in fields for mark in one.marks)), None)


def identity(row: Row) -> tuple[tuple[str, str], ...]:
    """What a row is about: all of it but its figures."""
    return tuple(
        sorted((name, text) for name in row.values if not _FIGURE.search(name) if (text := row.text(name)))
    )


def _tokens(row: Row, fresh: str, output: str, read: str, *writes: str) -> dict[str, int]:
    """For Anthropic, which counts the cache apart."""
    return {
        "input_tokens": row.count(fresh, read, *writes),
        "output_tokens": row.count(output),
        "cache_read_input_tokens": row.count(read),
        "cache_write_input_tokens": row.count(*writes),
    }


def _given(row: Row, **columns: str) -> dict[str, int]:
    return {figure: row.count(column) for figure, column in columns.items() if column in row.values}


def _in_dollars(row: Row, currency: str, amount: str) -> Decimal:
    if (row.text(currency) or "usd").lower() != "usd":
        raise row.error(currency, "USD")
    return row.amount(amount)


def _openai_usage(row: Row) -> Entry:
    figures = _given(
        row,
        calls="num_model_requests",
        input_tokens="input_tokens",
        output_tokens="output_tokens",
        cache_read_input_tokens="input_cached_tokens",
    )
    return Entry(row.text("model"), figures)


def _openai_cost(row: Row) -> Entry:
    """A line item for a model's tokens looks like `evals | gpt-4o-mini-2024-07-18, input`."""
    named, comma, _ = (row.text("line_item") or "").rpartition("|")[2].partition(",")
    model = row.text("model") or (named.strip() if comma and " " not in named.strip() else None)
    return Entry(model, usd=_in_dollars(row, "amount_currency", "amount_value"))


def _anthropic_usage(row: Row) -> Entry:
    writes = (f"cache_creation_ephemeral_{ttl}_input_tokens" for ttl in ("5m", "1h"))
    figures = _tokens(row, "uncached_input_tokens", "output_tokens", "cache_read_input_tokens", *writes)
    return Entry(row.text("model"), figures)


def _anthropic_cost(row: Row) -> Entry:
    return Entry(row.text("model"), usd=_in_dollars(row, "currency", "amount") / 100)


def _anthropic_console_usage(row: Row) -> Entry:
    fresh, read, *writes = (
        f"usage_input_tokens_{part}"
        for part in ("no_cache", "cache_read", "cache_write_5m", "cache_write_1h")
    )
    return Entry(row.text("model_version"), _tokens(row, fresh, "usage_output_tokens", read, *writes))


def _anthropic_console_cost(row: Row) -> Entry:
    return Entry(row.text("model"), usd=row.amount("cost_usd"))


def _openrouter_call(row: Row) -> Entry:
    figures = _given(
        row,
        input_tokens="tokens_prompt",
        output_tokens="tokens_completion",
        cache_read_input_tokens="tokens_cached",
    )
    return Entry(
        row.text("model_permaslug"), figures | {"calls": 1}, row.amount("cost_total", "byok_usage_inference")
    )


def _openrouter_day(row: Row) -> Entry:
    figures = _given(
        row,
        calls="requests",
        input_tokens="prompt_tokens",
        output_tokens="completion_tokens",
        cache_read_input_tokens="cached_tokens",
    )
    return Entry(
        row.text("model") or row.text("model_permaslug"), figures, row.amount("usage", "byok_usage_inference")
    )


def _between(start: str, end: str) -> Callable[[Row], tuple[int, int]]:
    return lambda row: (row.time(start), row.time(end))


def _day_of(name: str) -> Callable[[Row], tuple[int, int]]:
    return lambda row: (start := row.time(name) // DAY * DAY, start + DAY)


def _moment_of_call(row: Row) -> tuple[int, int]:
    """A spreadsheet keeps only the minutes and seconds of `created_at`, but leaves the id alone."""
    stamped = _GENERATION_ID.match(row.text("generation_id") or "")
    start = int(stamped[1]) * 1000 if stamped else row.time("created_at")
    return start, start + 1


_OPENAI, _ANTHROPIC = _between("start_time", "end_time"), _between("starting_at", "ending_at")
_CONSOLE = _day_of("usage_date_utc")

# The first that fits wins.
FORMATS = (
    Format(
        "OpenAI's usage",
        "openai",
        ("start_time", "input_tokens", "output_tokens", "num_model_requests"),
        ("tokens",),
        _openai_usage,
        _OPENAI,
        lists_idle_periods=True,
    ),
    Format(
        "OpenAI's usage of embeddings",
        "openai",
        ("start_time", "input_tokens", "num_model_requests"),
        ("embeddings",),
        _openai_usage,
        _OPENAI,
        lists_idle_periods=True,
    ),
    Format(
        "OpenAI's costs",
        "openai",
        ("start_time", "amount_value"),
        ("cost",),
        _openai_cost,
        _OPENAI,
        lists_idle_periods=True,
    ),
    Format(
        "Anthropic's usage",
        "anthropic",
        ("starting_at", "uncached_input_tokens", "output_tokens"),
        ("tokens",),
        _anthropic_usage,
        _ANTHROPIC,
        lists_idle_periods=True,
    ),
    Format(
        "Anthropic's costs",
        "anthropic",
        ("starting_at", "amount"),
        ("cost",),
        _anthropic_cost,
        _ANTHROPIC,
        lists_idle_periods=True,
    ),
    Format(
        "the tokens of Anthropic's console",
        "anthropic",
        (
            "usage_date_utc",
            "usage_input_tokens_no_cache",
            "usage_input_tokens_cache_read",
            "usage_output_tokens",
        ),
        ("tokens",),
        _anthropic_console_usage,
        _CONSOLE,
    ),
    Format(
        "the costs of Anthropic's console",
        "anthropic",
        ("usage_date_utc", "cost_usd"),
        ("cost",),
        _anthropic_console_cost,
        _CONSOLE,
        Decimal("0.005"),
    ),
    Format(
        "OpenRouter's activity by call",
        "openrouter",
        ("generation_id", "cost_total", "tokens_prompt", "tokens_completion"),
        ("tokens", "cost"),
        _openrouter_call,
        _moment_of_call,
        Decimal("0.000001"),
        is_by_call=True,
    ),
    Format(
        "OpenRouter's activity by day",
        "openrouter",
        ("date", "usage", "prompt_tokens", "completion_tokens"),
        ("tokens", "cost"),
        _openrouter_day,
        _day_of("date"),
        Decimal("0.000001"),
    ),
)
