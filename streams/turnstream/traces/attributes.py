"""A span's attributes to what is kept of it. Only those in `vocabulary` and the labels are ever looked at."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple, TypeGuard

from msgspec.structs import astuple
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from turnstream.model.events import ModelUsage
from turnstream.model.limits import MAX_LABELS
from turnstream.providers.consistency import checked_usage
from turnstream.providers.failures import cause_of_error
from turnstream.providers.fields import count, name
from turnstream.providers.hosts import provider_at
from turnstream.traces import vocabulary
from turnstream.traces.spans import Attribution, ModelWork, Span
from turnstream.traces.vocabulary import FACTS, LABEL_PREFIX, ROLES, Role

Values = dict[str, Any]
"""Strings, numbers and booleans by name. An array stands for its first item."""

# A model's or a tool's name has no spaces, which keeps a misplaced sentence out.
_IDENTIFIER = re.compile(r"[\w.:/@+=~-]+")
_WORD = re.compile(r"[a-z_]+")
_UNNAMED_TOOL = "unnamed"
_COUNTS = {  # by whether they are Claude Code's
    False: ("input", "output", "cache_read", "cache_write", "reasoning", "total"),
    True: ("claude_input", "claude_output", "claude_cache_read", "claude_cache_write", "reasoning", "total"),
}
_AUDIO_UNITS = ("input_audio_tokens", "output_audio_tokens")


class Source(NamedTuple):
    """What the spans of one library in one service have in common."""

    service: Attribution | None
    instrumentation: int
    cache_may_be_apart: bool

    @classmethod
    def of(cls, service: Attribution | None, library: object) -> "Source":
        library = (name(library) or "").lower()
        may_be_apart = any(word in library for word in vocabulary.CACHE_MAY_BE_APART)
        return cls(service, xxh32_intdigest(library.encode()), may_be_apart)


class AllowList:
    """Reads the attributes called `wanted`, and those whose names start with `LABEL_PREFIX`."""

    def __init__(self, label_attributes: Iterable[str] = ()) -> None:
        self._label_attributes = frozenset(label_attributes)
        self.wanted = self._label_attributes.union(FACTS)

    def service(self, resource: Values) -> Attribution | None:
        return _attribution(*self._sorted_out(resource))

    def fill(self, span: Span, span_name: object, values: Values, source: Source) -> None:
        """Adds what the attributes say. The name is only compared with known names, and never kept."""
        if not values and span.parent and not _is_known(span_name):  # as most spans of a web service are
            return
        facts, labels = self._sorted_out(values)
        role, is_claude_code = _role(facts, span_name)
        if is_claude_code and facts.get("claude_success") in (False, "false"):
            span.failed = True
        if labels or "session" in facts:
            span.attribution = _attribution(facts, labels)
        if role == "tool":
            span.tool = _identifier(facts.get("tool")) or _UNNAMED_TOOL
        elif role == "tool_run":
            span.fails_parent = span.failed
        if role in ("model", "embedding") or (role in (None, "tool") and _has_counts(facts)):
            span.work = _work(facts, role, is_claude_code, span.failed, source)
        if not span.parent:
            span.observation_count = count(facts.get("observation_count"))
        if source.service and (span.work or not span.parent):
            span.service = source.service

    def _sorted_out(self, values: Values) -> tuple[Values, dict[str, str]]:
        facts: Values = {}
        ranks: dict[str, int] = {}
        labels: dict[str, str] = {}
        for attribute, value in values.items():
            if value is None or value == "":
                continue
            if known := FACTS.get(attribute):
                fact, rank = known
                if rank <= ranks.get(fact, rank):
                    facts[fact], ranks[fact] = value, rank
                if attribute not in self._label_attributes:
                    continue
            if (label := name(attribute.removeprefix(LABEL_PREFIX))) and (text := _text(value)):
                labels[label] = text
        return facts, labels


def _is_known(span_name: object) -> TypeGuard[str]:
    return type(span_name) is str and span_name.startswith(("claude_code.", "ai."))


def _role(facts: Values, span_name: object) -> tuple[Role | None, bool]:
    """Also says whether the span is Claude Code's."""
    if facts.get("logfire_kind") == "pending_span":
        return "unfinished", False
    if not _is_known(span_name):
        span_name = ""
    if span_name.startswith("claude_code.") or facts.get("claude_kind") == "llm_request":
        return ROLES.get(span_name, "model" if not span_name else None), True
    for word in (facts.get("vercel_operation"), facts.get("operation"), facts.get("kind"), span_name):
        if word and type(word) is str and (role := ROLES.get(word.lower())):
            return role, False
    return "agent" if "agent" in facts and "model" not in facts else None, False


def _has_counts(facts: Values) -> bool:
    return bool(count(facts.get("input")) or count(facts.get("output")))


def _work(facts: Values, role: Role | None, is_claude_code: bool, failed: bool, source: Source) -> ModelWork:
    get = facts.get
    usage = _usage(facts, role, is_bare=is_claude_code and "input" not in facts)
    model, provider = _identifier(get("model")), _provider(name(get("provider")), name(get("host")))
    is_partial = failed  # it may have the counts of half a stream
    if usage and (provider in ("anthropic", "aws") or "claude" in (model or "")):
        is_partial |= _may_lack_cache(usage, facts, source)
    response = name(get("response"))
    work = ModelWork(
        usage and astuple(usage),  # type: ignore[arg-type]
        is_partial,
        model,
        provider,
        response and xxh3_64_intdigest(response.encode()),  # type: ignore[arg-type]
        source.instrumentation,
        _finish_reason(name(get("finish_reason"))),
    )
    if tier := name(get("service_tier")):  # one that we do not know must not get the standard price
        work.service_tier = tier if tier in vocabulary.SERVICE_TIERS else "other"
    if failed:
        work.failure_cause = cause_of_error(_last_part(get("error")), get("claude_status"), "other")
    work.is_embedding = role == "embedding"
    if is_claude_code and get("claude_speed") == "fast":
        work.price_context = {"speed": "fast"}
    if _AUDIO_UNITS[0] in facts or _AUDIO_UNITS[1] in facts:
        work.billed_units = {unit: units for unit in _AUDIO_UNITS if (units := count(get(unit)))} or None
    return work


def _usage(facts: Values, role: Role | None, is_bare: bool) -> ModelUsage | None:
    tokens_in, tokens_out, read, written, reasoning, total = map(count, map(facts.get, _COUNTS[is_bare]))
    if role == "embedding" and tokens_in and tokens_out is None:
        tokens_out = 0
    usage = checked_usage(tokens_in, tokens_out, read, written, reasoning, total, cache_apart=is_bare)
    # Two zeros come from a library that saw no counts.
    return usage if usage and (usage.input_tokens or usage.output_tokens) else None


def _may_lack_cache(usage: ModelUsage, facts: Values, source: Source) -> bool:
    """Anthropic counts cached input apart, and some libraries pass its figure on as the whole input."""
    if source.cache_may_be_apart and (usage.cache_read_input_tokens or usage.cache_write_input_tokens):
        return usage.input_tokens == count(facts.get("input"))  # else the figures themselves settled it
    # The Vercel AI SDK did so in versions that do not split the input.
    return "vercel_operation" in facts and "uncached_input" not in facts


def _last_part(error: object) -> object:
    """`openai.RateLimitError` as `RateLimitError`, and `429` as a status."""
    text = (name(error) or "").rpartition(".")[2]
    return {"status": text} if text.isdigit() else text


def _attribution(facts: Values, labels: dict[str, str]) -> Attribution | None:
    session = _text(facts.get("session"))
    if not (session or labels):
        return None
    return Attribution(session, dict(sorted(labels.items())[:MAX_LABELS]) if labels else None)


def _text(value: object) -> str | None:
    return name(str(value).lower() if isinstance(value, int | float) else value)


def _identifier(value: object) -> str | None:
    text = name(value)
    return text if text and _IDENTIFIER.fullmatch(text) else None


@lru_cache(256)
def _provider(said: str | None, host: str | None) -> str | None:
    """A known host comes first: OpenAI's instrumentation says `openai` of whoever its client talks to."""
    if host and (known := provider_at(host if "://" in host else f"https://{host}/")):
        return known
    return vocabulary.PROVIDERS.get((said or "").lower().partition(".")[0])


@lru_cache(256)
def _finish_reason(said: str | None) -> str | None:
    word = _WORD.search((said or "").lower().replace("-", "_"))  # some write a JSON array into a string
    return word[0] if word and word[0] in vocabulary.FINISH_REASONS else None
