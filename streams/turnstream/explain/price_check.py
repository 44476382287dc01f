"""The doctor's check of prices: the user's file, and models in recent summaries that have no cost."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from turnstream.explain.reasons import listed, model_name, without_price
from turnstream.kafka import clients, offsets, schemas, topics
from turnstream.kafka.framing import AvroReader, BadRecord
from turnstream.kafka.scanning import scan
from turnstream.model.summary import TurnUsage
from turnstream.monitoring.findings import Verdict
from turnstream.pricing.loading import SETTING, load_prices
from turnstream.settings import Settings

_RECENT_SECONDS = 86_400
_MOST_OFFSETS = 20_000


def check_prices(settings: Settings) -> Iterator[Verdict]:
    """Blocks, and raises `TurnstreamError`."""
    yield "ok", f"calls are priced by {load_prices(settings.prices_file).name}"
    yield from verdicts_on(_recent_summaries(settings))


def verdicts_on(summaries: Iterable[TurnUsage]) -> Iterator[Verdict]:
    turns = 0
    no_provider: Counter[str] = Counter()
    no_price: Counter[str] = Counter()
    for summary in summaries:
        if summary.price_table is None:  # it made no call, or its worker did not price calls
            continue
        turns += 1
        entries = summary.observed_by_model
        unserved = [one for one in entries if one.provider is None and one.model]
        if not unserved and summary.cost_unknown_reason == "no_provider":
            unserved = [one for one in entries if one.provider is None]  # it names no model either
        no_provider.update(set(map(model_name, unserved)))
        unpriced = without_price(summary)
        if not unpriced and summary.cost_unknown_reason == "no_price":
            unpriced = entries  # one of them used something that has no price
        no_price.update(set(map(model_name, unpriced)))

    def named(models: Counter[str]) -> str:
        return listed(f"{name} in {count:,}" for name, count in models.most_common()) + f" of {turns:,} turns"

    if no_provider:
        advice = f"Name it in the calls, or under [assume_provider] in {SETTING}"
        yield "warn", f"no provider for {named(no_provider)}. {advice}"
    if no_price:
        advice = f"See `turnstream prices MODEL`, and add what is missing to {SETTING}"
        yield "warn", f"no price, or no whole price, for {named(no_price)}. {advice}"
    if turns and not (no_provider or no_price):
        yield "ok", f"each model in the last {turns:,} turns has a provider and a price"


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
