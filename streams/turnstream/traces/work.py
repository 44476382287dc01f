"""What a span's facts say of a model's work: its counts, and what selects its price."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from turnstream.model.events import ModelUsage
from turnstream.providers import anthropic_usage, openai_usage
from turnstream.providers.calls import Call
from turnstream.providers.consistency import checked_usage
from turnstream.providers.failures import cause_of_error
from turnstream.providers.fields import count, name
from turnstream.providers.hosts import provider_at
from turnstream.traces import vocabulary
from turnstream.traces.spans import Attribution, ModelWork
from turnstream.traces.vocabulary import Role

Facts = dict[str, Any]
"""Short strings, numbers and booleans, under the names that `vocabulary` gives them."""

# A model's or a tool's name has no spaces, which keeps a misplaced sentence out.
_IDENTIFIER = re.compile(r"[\w.:/@+=~-]+")
_WORD = re.compile(r"[a-z_]+")
_COUNTS = {  # by whether they are Claude Code's
    False: ("input", "output", "cache_read", "cache_write", "reasoning", "total"),
    True: ("claude_input", "claude_output", "claude_cache_read", "claude_cache_write", "reasoning", "total"),
}
_AUDIO_UNITS = ("input_audio_tokens", "output_audio_tokens")
_decode_object = msgspec.json.Decoder(dict).decode


class Source(NamedTuple):
    """What the spans of one library in one service have in common."""

    service: Attribution | None
    instrumentation: int
    cache_may_be_apart: bool
    splits_streams: bool

    @classmethod
    def of(cls, service: Attribution | None, library: object) -> "Source":
        library = (name(library) or "").lower()
        may_be_apart = any(word in library for word in vocabulary.CACHE_MAY_BE_APART)
        splits_streams = library in vocabulary.SPLITS_STREAMS
        return cls(service, xxh32_intdigest(library.encode()), may_be_apart, splits_streams)


def work_of(facts: Facts, role: Role | None, is_claude_code: bool, failed: bool, source: Source) -> ModelWork:
    get = facts.get
    model, provider, is_claude, finish_reason, tier = _described(
        get("model"),
        get("provider"),
        get("host"),
        get("finish_reason"),
        get("service_tier"),
        get("asked_tier"),
    )
    response = get("response")
    work = ModelWork(
        None,
        failed,  # it may have the counts of half a stream
        model,
        provider,
        xxh3_64_intdigest(response.encode()) if type(response) is str else None,
        source.instrumentation,
        finish_reason,
        tier,
    )
    if "reply_usage" not in facts or not _read_reply_usage(work, facts["reply_usage"]):
        if usage := _usage(facts, role, is_claude_code and "input" not in facts):
            work.counts = astuple(usage)
            if is_claude and _may_lack_cache(usage, facts, source):
                work.is_partial = True
        if _AUDIO_UNITS[0] in facts or _AUDIO_UNITS[1] in facts:
            work.billed_units = {unit: units for unit in _AUDIO_UNITS if (units := count(get(unit)))} or None
    if failed:
        work.failure_cause = cause_of_error(_last_part(get("error")), get("claude_status"), "other")
    work.is_embedding = role == "embedding"
    if is_claude_code and get("claude_speed") == "fast":
        work.price_context = {"speed": "fast"}
    return work


@lru_cache(1024)
def identifier(value: object) -> str | None:
    text = name(value)
    return text if text and _IDENTIFIER.fullmatch(text) else None


@lru_cache(1024)
def _described(
    model: object, said_provider: object, host: object, finish: object, tier: object, asked_tier: object
) -> tuple[str | None, str | None, bool, str | None, str | None]:
    """The model, the provider, whether the counts may be Anthropic's, the finish reason and the tier."""
    model, provider = identifier(model), _provider(name(said_provider), name(host))
    is_claude = provider in ("anthropic", "aws") or "claude" in (model or "")
    if tier is None and asked_tier in vocabulary.PRICED_TIERS:  # it was not served at the standard price
        tier = "other"  # nor for certain as asked
    return model, provider, is_claude, _finish_reason(name(finish)), _service_tier(tier)


def _usage(facts: Facts, role: Role | None, is_bare: bool) -> ModelUsage | None:
    tokens_in, tokens_out, read, written, reasoning, total = map(count, map(facts.get, _COUNTS[is_bare]))
    if role == "embedding" and tokens_in and tokens_out is None:
        tokens_out = 0
    # A library that leaves the cache out of the input also leaves it out of the total that it adds up.
    if total and (read or 0) + (written or 0) > (tokens_in or 0) == total - (tokens_out or 0):
        total = None
    usage = checked_usage(tokens_in, tokens_out, read, written, reasoning, total, cache_apart=is_bare)
    # Two zeros come from a library that saw no counts.
    return usage if usage and (usage.input_tokens or usage.output_tokens) else None


def _read_reply_usage(work: ModelWork, text: object) -> bool:
    """Logfire states the cache only in a copy of the reply's usage. False if that has no counts."""
    try:
        usage = _decode_object(str(text))
    except (msgspec.DecodeError, RecursionError):
        return False
    call = Call()
    if "total_tokens" not in usage:
        anthropic_usage.read_usage(call, usage, has_text=False)
    else:
        keys = openai_usage.CHAT if "prompt_tokens" in usage else openai_usage.RESPONSES
        openai_usage.read_usage(call, usage, keys, has_text=False)
    if not (call.usage and (call.usage.input_tokens or call.usage.output_tokens)):
        return False
    work.counts = astuple(call.usage)
    work.is_partial |= bool(call.passes)
    work.service_tier = _service_tier(call.service_tier) or work.service_tier
    work.billed_units, work.hourly_cache_writes = call.billed_units, call.cache_write_1h_input_tokens
    if call.price_context:
        known = vocabulary.PRICE_CONTEXTS
        work.price_context = {
            key: one if one in known else "other" for key, one in call.price_context.items()
        }
    return True


def _may_lack_cache(usage: ModelUsage, facts: Facts, source: Source) -> bool:
    """Anthropic counts cached input apart, and some libraries pass its figure on as the whole input."""
    if source.cache_may_be_apart:
        if usage.cache_read_input_tokens or usage.cache_write_input_tokens:
            return usage.input_tokens == count(facts.get("input"))  # else the figures themselves settled it
        return usage.cache_read_input_tokens is None
    # The Vercel AI SDK did so in versions that do not split the input.
    return "vercel_operation" in facts and "uncached_input" not in facts


def _service_tier(said: object) -> str | None:
    """One that we do not know must not get the standard price."""
    tier = name(said)
    return tier if tier is None or tier in vocabulary.SERVICE_TIERS else "other"


def _last_part(error: object) -> object:
    """`openai.RateLimitError` as `RateLimitError`, and `429` as a status."""
    text = (name(error) or "").rpartition(".")[2]
    return {"status": text} if text.isdigit() else text


def _provider(said: str | None, host: str | None) -> str | None:
    """A known host comes first: OpenAI's instrumentation says `openai` of whoever its client talks to."""
    if host and (known := provider_at(host if "://" in host else f"https://{host}/")):
        return known
    return vocabulary.PROVIDERS.get((said or "").lower().partition(".")[0])


def _finish_reason(said: str | None) -> str | None:
    word = _WORD.search((said or "").lower().replace("-", "_"))  # some write a JSON array into a string
    return word[0] if word and word[0] in vocabulary.FINISH_REASONS else None
