"""Summaries made by the real accounting."""

import json
import random
from datetime import UTC, datetime, timedelta

from tests.support.events import observation, outcome
from turnstream import accounting
from turnstream.kafka import clients, framing
from turnstream.kafka.avro_batches import AvroWriter
from turnstream.kafka.schemas import packaged
from turnstream.model.decoding import decode_event

CACHE = ("cache_read_input_tokens", "cache_write_input_tokens")
TOKENS = ("input_tokens", "output_tokens", *CACHE, "reasoning_output_tokens")
MODELS = [("claude-haiku-4-5", "anthropic"), ("gpt-4o", "azure"), ("gpt-4o", "openai"), ("own", None)]
START = datetime(2026, 10, 24, tzinfo=UTC)  # Europe's clocks go back on the next day


def summaries_of(events, with_feed=False):
    """Takes dicts or decoded events."""
    events = [decode_event(json.dumps(one).encode()) if isinstance(one, dict) else one for one in events]
    arrivals = [(one.runtime_job_id.encode(), one, None, None) for one in events]
    projection = "legacy" if with_feed else "off"
    rules = accounting.Rules(grace_millis=1, idle_millis=1, closed_retention_millis=2, projection=projection)
    result = accounting.apply(accounting.MemoryTurns(), arrivals, rules, now=None, settled_until=1)
    assert not result.refusals
    return (result.summaries, result.feed) if with_feed else result.summaries


def priced_turn(job, tokens_in=1_000_000, *, at=START, count=1, window=None, **envelope):
    """One call that costs a dollar for each million tokens in."""
    call = observation(job, "a", model="claude-haiku-4-5", provider="anthropic", context_limit_tokens=window)
    call["observation"]["usage"] |= dict.fromkeys(TOKENS, 0) | {"input_tokens": tokens_in}
    return [one | {"occurred_at": at.isoformat(), **envelope} for one in (call, outcome(job, count))]


def varied_events(turns, seed=1):
    """Mostly whole turns, and each way for one to be empty or unknown."""
    chance = random.Random(seed)

    def usage(includes_cache, gaps):
        counts = zip(TOKENS, (9000, 900, 500, 400, 100), strict=True)
        given = {name: chance.randint(most // 2, most) for name, most in counts if chance.random() >= gaps}
        return {"input_includes_cache": includes_cache, **given}

    for number in range(turns):
        job, is_odd = f"job-{seed}-{number}", chance.random() < 0.3
        conventions = chance.choice([[True], [False], [None], [True, False]] if is_odd else [[True], [False]])
        events = []
        for call in range(chance.randint(0, 4)):
            model, provider = chance.choice(MODELS if is_odd else MODELS[:3])
            fields = {"model": model, "provider": provider, "cache_write_1h_input_tokens": 0}
            if provider == "azure":
                fields["price_context"] = {"region": "global"}
            if is_odd and chance.random() < 0.15:
                fields |= chance.choice([{"scope": "provider_snapshot"}, {"service_tier": "batch"}])
            counts = usage(chance.choice(conventions), 0.1 * is_odd)
            events.append(observation(job, f"call-{call}", usage=counts, **fields))
        count = chance.choice([len(events)] * 5 + [None, len(events) + 1]) if is_odd else len(events)
        reported = usage(False, 0) if is_odd and chance.random() < 0.5 else None
        events.append(outcome(job, count, chance.choice(["completed", "failed"]), reported_usage=reported))
        labels = {"customer": chance.choice(["acme", "globex", "initech", None]), "odd": str(is_odd)}
        at = START + timedelta(minutes=chance.randrange(10 * 24 * 60))
        shared = {"labels": labels, "session_id": f"s-{number % 50}"}
        # Some turns last long enough to cross an hour or a midnight.
        step = timedelta(minutes=chance.choice([0, 0, 0, 1, 20, 500]))
        for place, event in enumerate(events):
            yield event | shared | {"occurred_at": (at + place * step).isoformat()}


def publish(settings, records, topic=None):
    """Writes summaries as a worker would; or open turns or revisions, to their topic."""
    topic = topic or settings.turn_usage_topic
    schema = packaged("Revision" if topic == settings.revisions_topic else "TurnUsage")
    values = AvroWriter(schema, framing.publish(settings, {topic: schema})[topic]).write(records)
    keys = [record.runtime_job_id.encode() for record in records]
    producer = clients.producer(settings, fixed={"queue.buffering.max.messages": 0})
    clients.deliver(producer, topic, zip(keys, values, strict=True))
