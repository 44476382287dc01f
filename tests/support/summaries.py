"""Summaries made by the real accounting, and sums over them worked out the plain way."""

import json
import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from tests.support.events import observation, outcome
from turnstream import accounting
from turnstream.kafka import clients, framing
from turnstream.kafka.avro_batches import AvroWriter
from turnstream.kafka.schemas import packaged
from turnstream.model.decoding import decode_event
from turnstream.model.events import NO_USAGE
from turnstream.model.times import to_datetime, to_millis
from turnstream.model.totals import standing

CACHE = ("cache_read_input_tokens", "cache_write_input_tokens")
TOKENS = ("input_tokens", "output_tokens", *CACHE, "reasoning_output_tokens")
MODELS = [("claude-haiku-4-5", "anthropic"), ("gpt-4o", "azure"), ("gpt-4o", "openai"), ("own", None)]
START = datetime(2026, 10, 24, tzinfo=UTC)  # Europe's clocks go back on the next day


def summaries_of(events):
    """Takes dicts or decoded events."""
    events = [decode_event(json.dumps(one).encode()) if isinstance(one, dict) else one for one in events]
    arrivals = [(one.runtime_job_id.encode(), one, None, None) for one in events]
    rules = accounting.Rules(grace_millis=1, idle_millis=1, closed_retention_millis=2, projection="off")
    result = accounting.apply(accounting.MemoryTurns(), arrivals, rules, now=None, settled_until=1)
    assert not result.refusals
    return result.summaries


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
            if is_odd and chance.random() < 0.15:
                fields |= chance.choice([{"scope": "provider_snapshot"}, {"service_tier": "batch"}])
            counts = usage(chance.choice(conventions), 0.1 * is_odd)
            events.append(observation(job, f"call-{call}", usage=counts, **fields))
        count = chance.choice([len(events)] * 5 + [None, len(events) + 1]) if is_odd else len(events)
        reported = usage(False, 0) if is_odd and chance.random() < 0.5 else None
        events.append(outcome(job, count, chance.choice(["completed", "failed"]), reported_usage=reported))
        labels = {"customer": chance.choice(["acme", "globex", "initech", None]), "odd": str(is_odd)}
        at = START + timedelta(minutes=chance.randrange(10 * 24 * 60))
        shared = {"labels": labels, "session_id": f"s-{number % 50}", "occurred_at": at.isoformat()}
        yield from (event | shared for event in events)


def publish(settings, summaries):
    """Writes them to the topic as a worker would."""
    topic, schema = settings.turn_usage_topic, packaged("TurnUsage")
    values = AvroWriter(schema, framing.publish(settings, {topic: schema})[topic]).write(summaries)
    keys = [summary.runtime_job_id.encode() for summary in summaries]
    producer = clients.producer(settings, fixed={"queue.buffering.max.messages": 0})
    clients.deliver(producer, topic, zip(keys, values, strict=True))


def plain_sums(summaries, by=(), where=None, since=None, until=None, zone=UTC):
    """What a report should say, a turn at a time and without SQL."""
    groups, first = defaultdict(dict), {}
    for summary in summaries:
        first.setdefault(summary.id, summary)
    for summary in first.values():
        at = summary.ended_at or summary.closed_at
        if (since and at < to_millis(since)) or (until and at >= to_millis(until)):
            continue
        for model, provider, amounts in _shares(summary):
            keys = _keys(summary, to_datetime(at).astimezone(zone)) | {"model": model, "provider": provider}
            if all((keys.get(key) or "") in values for key, values in (where or {}).items()):
                groups[tuple(map(keys.get, by))].setdefault(summary.id, []).append(amounts)
    ordered = sorted(groups if by else [()], key=lambda keys: [(key is None, key) for key in keys])
    return [dict(zip(by, keys, strict=True)) | _row(groups[keys], first) for keys in ordered]


def _keys(summary, local):
    return {f"label.{name}": value for name, value in summary.labels.items()} | {
        "session": summary.session_id,
        "status": summary.status,
        "hour": local.replace(minute=0, second=0).isoformat().replace("+00:00", "Z"),
        "day": f"{local:%Y-%m-%d}",
        "month": f"{local:%Y-%m}",
    }


def _amounts(usage):
    amounts = {name: getattr(usage, name) or 0 for name in TOKENS}
    if usage.input_includes_cache is False:
        amounts["input_tokens"] += sum(amounts[name] for name in CACHE)
    return amounts


def _shares(summary):
    shares = [
        (entry.model, entry.provider, _amounts(entry.usage) | {"cost": entry.cost_at_least_nano_usd or 0})
        for entry in summary.observed_by_model
    ]
    if (summary.reported_usage or summary.last_model) and summary.usage_known_calls is None:
        beyond = {
            name: max(0, count - sum(amounts[name] for *_, amounts in shares))
            for name, count in _amounts(summary.reported_usage or NO_USAGE).items()
        }
        shares.append((None, None, beyond))
        if summary.last_model not in [model for model, *_ in shares]:
            shares.append((summary.last_model, None, {}))
    return shares or [(None, None, {})]


def _lacks(summary):
    if standing(summary)[0] == "empty":
        return set()
    usage = summary.usage
    lacks = {name for name in TOKENS if getattr(usage, name) is None}
    cache = [getattr(usage, name) for name in CACHE]
    if not (
        usage.input_includes_cache
        or cache == [0, 0]
        or (usage.input_includes_cache is False and None not in cache)
    ):
        lacks.add("input_tokens")
    return lacks | ({"cost"} if summary.cost_nano_usd is None else set())


def _row(shares_by_id, summaries):
    lacking = [_lacks(summaries[id]) for id in shares_by_id]
    row = {
        "turns": len(shares_by_id),
        "unknown_turns": sum(bool(lacks & {"input_tokens", "output_tokens", "cost"}) for lacks in lacking),
        "empty_turns": sum(standing(summaries[id])[0] == "empty" for id in shares_by_id),
    }
    for name in (*TOKENS, "cost"):
        total = sum(amounts.get(name, 0) for shares in shares_by_id.values() for amounts in shares)
        unit = "_nano_usd" if name == "cost" else ""
        row[name + unit] = None if any(name in lacks for lacks in lacking) else total
        row[f"{name}_at_least{unit}"] = total
    return row
