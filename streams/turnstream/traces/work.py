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
from turnstream.providers.hosts import provider_at, region_at
from turnstream.traces import vocabulary
from turnstream.traces.spans import Attribution, ModelWork
from turnstream.traces.vocabulary import Role

Facts = dict[str, Any]
"""Short strings, numbers and booleans, under the names that `vocabulary` gives them."""

# A model's or a tool's name has no spaces, which keeps a misplaced sentence out.
_IDENTIFIER = re.compile(r"[\w.:/@+=~-]+")
_WORD = re.compile(r"[a-z_]+")
# These providers count reasoning apart from the output, and some libraries pass that output on.
_REASONS_APART = re.compile(r"gemini-(?!1\.|2\.0|embedding)|grok-")
_BEDROCK_MODEL = re.compile(
    r"arn:aws[\w-]*:bedrock:|([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere)\.[a-z]"
)
_COUNTS = {  # by whether they are Claude Code's
    False: ("input", "output", "cache_read", "cache_write", "reasoning", "total"),
    True: ("claude_input", "claude_output", "claude_cache_read", "claude_cache_write", "reasoning", "total"),
}
_AUDIO_UNITS = ("input_audio_tokens", "output_audio_tokens")
_decode_object = msgspec.json.Decoder(dict).decode


class Library(NamedTuple):
    """What the spans of one library in one service have in common."""

    service: Attribution | None
    instrumentation: int
    cache_may_be_apart: bool
    splits_streams: bool
    estimates: bool
    omits_zeros: bool

    @classmethod
    def of(cls, service: Attribution | None, scope: object) -> "Library":
        called = (name(scope) or "").lower()
        return cls(
            service,
            instrumentation=xxh32_intdigest(called.encode()),
            cache_may_be_apart=any(word in called for word in vocabulary.CACHE_MAY_BE_APART),
            splits_streams=called in vocabulary.SPLITS_STREAMS,
            estimates=vocabulary.ESTIMATES in called,
            omits_zeros=called == vocabulary.OMITS_ZEROS,
        )


class _Description(NamedTuple):
    model: str | None
    provider: str | None
    finish_reason: str | None
    service_tier: str | None
    price_context: dict[str, str] | None
    may_be_claude: bool
    reasons_apart: bool


def work_of(
    facts: Facts, role: Role | None, is_claude_code: bool, failed: bool, library: Library
) -> ModelWork:
    get = facts.get
    described = _described(
        get("model"),
        get("provider"),
        get("host"),
        get("finish_reason"),
        get("service_tier"),
        get("asked_tier"),
    )
    response = get("response")
    work = ModelWork(
        is_partial=failed,  # it may have the counts of half a stream
        model=described.model,
        provider=described.provider,
        response=xxh3_64_intdigest(response.encode()) if type(response) is str else None,
        instrumentation=library.instrumentation,
        finish_reason=described.finish_reason,
        service_tier=described.service_tier,
        is_embedding=role == "embedding",
        price_context=described.price_context,
    )
    if "reply_usage" not in facts or not _read_reply_usage(work, facts["reply_usage"]):
        if library.omits_zeros and "input" in facts:
            facts = {"cache_read": 0, "cache_write": 0} | facts
        if usage := _usage(facts, role, is_claude_code and "input" not in facts, described, library):
            _judge_counts(work, usage, facts, described, library)
        if _AUDIO_UNITS[0] in facts or _AUDIO_UNITS[1] in facts:
            work.billed_units = {unit: units for unit in _AUDIO_UNITS if (units := count(get(unit)))} or None
    if role == "agent":
        work.is_sum = work.is_output_partial = True
    if failed:
        work.failure_cause = cause_of_error(_last_part(get("error")), get("claude_status"), "other")
    if is_claude_code and get("claude_speed") == "fast":
        work.price_context = (work.price_context or {}) | {"speed": "fast"}
    return work


def _judge_counts(
    work: ModelWork, usage: ModelUsage, facts: Facts, described: _Description, library: Library
) -> None:
    has_parts = usage.cache_read_input_tokens or usage.reasoning_output_tokens  # which no estimate has
    if library.estimates and facts.get("is_stream") and not (described.may_be_claude or has_parts):
        return  # an estimate may be too high, so it is not even a bound
    work.counts = astuple(usage)
    work.is_partial |= described.may_be_claude and _may_lack_cache(usage, facts, library)
    work.is_output_partial = described.reasons_apart and _may_lack_reasoning(usage, facts, library)
    if "hourly_cache_write" in facts:
        hourly = count(facts["hourly_cache_write"])
        work.hourly_cache_writes = hourly if (hourly or 0) <= (usage.cache_write_input_tokens or 0) else None
    if work.finish_reason == "refusal":
        call = Call(usage=usage, price_context=work.price_context)
        details = (
            {"stop_details": {"category": facts["refusal_category"]}} if "refusal_category" in facts else {}
        )
        anthropic_usage.note_refusal(call, {"stop_reason": "refusal", **details})
        work.price_context = call.price_context
    if "compaction_input" in facts:
        work.compaction = count(facts["compaction_input"]) or 0, count(facts.get("compaction_output")) or 0


@lru_cache(1024)
def identifier(value: object) -> str | None:
    text = name(value)
    return text if text and _IDENTIFIER.fullmatch(text) else None


@lru_cache(1024)
def _described(
    model: object, said_provider: object, host: object, finish: object, tier: object, asked_tier: object
) -> _Description:
    model_name, words = identifier(model), (name(said_provider) or "").lower()
    url = None if (address := name(host)) is None else address if "://" in address else f"https://{address}/"
    provider, context = _provider(words, url, model_name or ""), {}
    if region := region_at(url) if url else "unknown" if "vertex" in words else None:
        context["region"] = region
    if tier is None and asked_tier in vocabulary.PRICED_TIERS:
        # A request for flex is served that way or refused. Any other tier may not be the one that serves.
        context["service_tier" if asked_tier == "flex" else "requested_tier"] = str(asked_tier)
    return _Description(
        model_name,
        provider,
        _finish_reason(name(finish)),
        _service_tier(tier),
        context or None,
        may_be_claude=provider in ("anthropic", "aws") or "claude" in (model_name or ""),
        reasons_apart=_REASONS_APART.search(model_name or "") is not None,
    )


def _usage(
    facts: Facts, role: Role | None, is_bare: bool, described: _Description, library: Library
) -> ModelUsage | None:
    tokens_in, tokens_out, read, written, reasoning, total = map(count, map(facts.get, _COUNTS[is_bare]))
    if library.cache_may_be_apart and described.may_be_claude and read is None and written is None:
        total = None  # what it has beyond the input and the output is cache, not reasoning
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
        work.price_context = (work.price_context or {}) | {
            key: one if one in known else "other" for key, one in call.price_context.items()
        }
    return True


def _may_lack_cache(usage: ModelUsage, facts: Facts, library: Library) -> bool:
    """Anthropic counts cached input apart, and some libraries pass its figure on as the whole input."""
    if library.cache_may_be_apart:
        if usage.cache_read_input_tokens or usage.cache_write_input_tokens:
            return usage.input_tokens == count(facts.get("input"))  # else the figures themselves settled it
        return usage.cache_read_input_tokens is None
    # The Vercel AI SDK did so in versions that do not split the input.
    return "vercel_operation" in facts and "uncached_input" not in facts


def _may_lack_reasoning(usage: ModelUsage, facts: Facts, library: Library) -> bool:
    """The provider's own total settles it, as do figures that can be read in only one way."""
    if library.omits_zeros or "uncached_input" in facts or ("total" in facts and not library.estimates):
        return False
    return usage.reasoning_output_tokens != 0 and usage.output_tokens == count(facts.get("output"))


def _service_tier(said: object) -> str | None:
    """One that we do not know must not get the standard price."""
    tier = name(said)
    return tier if tier is None or tier in vocabulary.SERVICE_TIERS else "other"


def _last_part(error: object) -> object:
    """`openai.RateLimitError` as `RateLimitError`, and `429` as a status."""
    text = (name(error) or "").rpartition(".")[2]
    return {"status": text} if text.isdigit() else text


def _provider(said: str, url: str | None, model: str) -> str | None:
    """The host comes first: OpenAI's and Anthropic's clients name their makers, whoever they talk to."""
    if url and (known := provider_at(url)):
        return known
    provider = vocabulary.PROVIDERS.get(said.partition(".")[0])
    if url and provider in ("openai", "anthropic"):
        return None
    # A framework may give its own name, as Strands does.
    return provider or ("aws" if _BEDROCK_MODEL.match(model) else None)


def _finish_reason(said: str | None) -> str | None:
    word = _WORD.search((said or "").lower().replace("-", "_"))  # some write a JSON array into a string
    return word[0] if word and word[0] in vocabulary.FINISH_REASONS else None
