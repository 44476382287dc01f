"""The doctor's check of prices: the user's file, and models in recent summaries that have no cost."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from turnstream.explain.reasons import listed, model_name
from turnstream.kafka import clients, offsets, schemas, topics
from turnstream.kafka.framing import AvroReader, BadRecord
from turnstream.kafka.scanning import scan
from turnstream.model.lines import Line
from turnstream.model.summary import TurnUsage
from turnstream.model.times import to_millis
from turnstream.monitoring.findings import Verdict
from turnstream.pricing import gaps
from turnstream.pricing.loading import load_prices
from turnstream.pricing.prices import Prices
from turnstream.settings import Settings

_RECENT_SECONDS = 86_400
_MOST_OFFSETS = 20_000


def check_prices(settings: Settings) -> Iterator[Verdict]:
    """Blocks, and raises `TurnstreamError`."""
    prices = load_prices(settings.prices_file)
    yield "ok", f"calls are priced by {prices.name}"
    yield from verdicts_on(_recent_summaries(settings), prices)


def verdicts_on(summaries: Iterable[TurnUsage], prices: Prices) -> Iterator[Verdict]:
    """Prices their lines again, so that what the prices file now settles is no longer named."""
    turns, models_seen = 0, set()
    # By the kind of advice and its words: the models, and in how many turns.
    lacking: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    settled_by: set[str] = set()
    newest: TurnUsage | None = None
    for summary in summaries:
        lines = [line for line in summary.lines if line.kind == "calls"]
        if not lines:
            continue
        turns += 1
        if newest is None or (
            summary.closed_at and newest.closed_at and summary.closed_at > newest.closed_at
        ):
            newest = summary
        found = set()
        for old in lines:
            in_millis: Any = replace(old, period_start=old.period_start and to_millis(old.period_start))
            line = prices.priced_again(in_millis)
            models_seen.add(((line.provider or "").lower(), line.priced_as))
            found |= {(advice, model_name(line)) for advice in _advice(line)}
            if old.cost_unknown_reason and not line.cost_unknown_reason:
                settled_by.add(summary.price_table or "")
        for advice, model in found:
            lacking[advice][model] += 1

    for (problem, remedy), models in sorted(lacking.items()):
        named = listed(f"{name} in {count:,}" for name, count in models.most_common())
        yield "warn", f"{problem} for {named} of {turns:,} turns. {remedy}"
    if newest and newest.price_table in settled_by:
        remedy = "Restart the workers with these prices, and run `turnstream reprice --apply`"
        yield "warn", f"the newest turn was priced by {newest.price_table}, which lacks some prices. {remedy}"
    if turns and (unused := listed(_unused_prices(prices, models_seen))):
        yield (
            "warn",
            f"neither the price table nor a recent call has the model of {unused}. Check its spelling",
        )
    if turns and not lacking:
        yield "ok", f"each model in the last {turns:,} turns has a provider and a price"


def _advice(line: Line[int]) -> Iterator[tuple[str, str]]:
    """For what the prices file can settle."""
    for code, gap in zip(line.cost_missing, gaps.gaps_of(line), strict=True):
        if gap.setting:
            yield f"the {gap.setting.partition(' ')[0].rpartition('.')[2]} is not known", gap.remedy
        elif code == gaps.PROVIDER and (line.model or line.cost_unknown_reason == "no_provider"):
            yield "no provider", f"Name it in the calls, or under [assume_provider] in {gaps.SETTING}"
        elif line.cost_unknown_reason == "no_price":
            advice = f"See `turnstream prices MODEL`, and add what is missing to {gaps.SETTING}"
            yield "no price, or no whole price,", advice


def _unused_prices(prices: Prices, seen: Collection[tuple[str, str | None]]) -> Iterator[str]:
    for provider, stated in prices.own.prices.items():
        for one in stated:
            name = one.model.text
            is_listed = prices.table.find(provider, name.lower()) or any(
                map(one.model.matches, prices.table.names(provider))
            )
            if not is_listed and (provider, name) not in seen:
                yield prices.own.describe(one.offer)


def _recent_summaries(settings: Settings) -> Iterator[TurnUsage]:
    """The newest of the last day's, from each partition alike."""
    admin, topic = clients.admin(settings), settings.turn_usage_topic
    with clients.explained(f"read topic {topic}"):
        found = topics.find(admin, topic)
        if found is None:
            return
        partitions = range(found.partitions)
        ends = offsets.ends(admin, topic, partitions)
        recent = offsets.at_time(admin, topic, partitions, round((time.time() - _RECENT_SECONDS) * 1000))
    first = {one: max(start, ends[one] - _MOST_OFFSETS // len(partitions)) for one, start in recent.items()}
    reader = AvroReader(settings, schemas.packaged("TurnUsage"))
    for records in scan(settings, topic, partitions=first, first=first) if first else ():
        for record in records:
            with suppress(BadRecord, msgspec.ValidationError):
                yield msgspec.convert(reader.read(record.value()), TurnUsage)
