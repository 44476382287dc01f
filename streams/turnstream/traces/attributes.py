"""A span's attributes to what is kept of it. Only those in `vocabulary` and the labels are ever looked at."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any

from turnstream.model.limits import MAX_LABELS
from turnstream.providers.fields import count, name
from turnstream.traces.spans import Attribution, Span, StreamPart
from turnstream.traces.vocabulary import FACTS, KNOWN_SPAN_NAMES, LABEL_PREFIX, ROLES, Role
from turnstream.traces.work import Facts, Library, identifier, work_of

Encoded = Mapping[str, Any]
"""Attributes by name, each value still as the export's bytes."""
Decode = Callable[[bytes], object]
"""Gives a string, a number or a boolean, or None for anything else. An array stands for its first item."""

_Named = list[tuple[str, str]]

_LONGEST_VALUE_BYTES = 4096
_UNNAMED_TOOL = "unnamed"
_REMEMBERED = 1024
# JSON within a string, whose quotes an export in JSON escapes.
_TIER_IN_PARAMETERS = re.compile(rb'"service_tier\\?":\s*\\?"([a-z_]{1,32})\\?"')


class _Values(dict[bytes, object]):
    def __init__(self, decode: Decode) -> None:
        self._decode = decode

    def __missing__(self, encoded: bytes) -> object:
        if len(encoded) > _LONGEST_VALUE_BYTES:
            return None
        if len(self) >= _REMEMBERED:
            self.clear()
        value = self[encoded] = self._decode(encoded)
        return value


class AllowList:
    """Reads the attributes of an export in one encoding.

    A library's spans have the same few sets of attributes, and mostly the same values, so it remembers both.
    """

    def __init__(self, label_attributes: Iterable[str], decode: Decode) -> None:
        self._chosen = lru_cache(_REMEMBERED)(partial(_choose, frozenset(label_attributes)))
        self._values = _Values(decode)

    def service(self, resource: Encoded) -> Attribution | None:
        of_facts, of_labels = self._chosen(tuple(resource))
        return self._attribution(self._read(resource, of_facts), resource, of_labels)

    def fill(self, span: Span, span_name: object, attributes: Encoded, library: Library) -> None:
        """Adds what the attributes say. The name is only compared with known names, and never kept."""
        of_facts, of_labels = self._chosen(tuple(attributes))
        if type(span_name) is not str or not span_name.startswith(KNOWN_SPAN_NAMES):
            if span.parent and not (of_facts or of_labels):  # as most spans of a web service are
                return
            span_name = ""
        facts = self._read(attributes, of_facts)
        role, is_claude_code = _role(facts, span_name)
        if is_claude_code and facts.get("claude_success") in (False, "false"):
            span.failed = True
        if of_labels or "session" in facts:
            span.attribution = self._attribution(facts, attributes, of_labels)
        if role == "tool":
            span.tool = identifier(facts.get("tool")) or _UNNAMED_TOOL
        elif role == "tool_run":
            span.fails_parent = span.failed
        if role in ("model", "embedding") or (role in (None, "tool", "agent") and _has_counts(facts)):
            if library.splits_streams:
                span.stream_part = _stream_part(facts, span)
            if span.stream_part != "start":
                span.work = work_of(facts, role, is_claude_code, span.failed, library)
                span.service = library.service
        if "is_counted" in facts:
            span.is_counted = facts["is_counted"] is True
        if not span.parent:
            span.observation_count, span.service = count(facts.get("observation_count")), library.service

    def _read(self, attributes: Encoded, named: _Named) -> Facts:
        values, facts = self._values, {}
        for fact, attribute in named:
            if fact == "parameters":  # of any length, and with tools' descriptions
                if asked := _TIER_IN_PARAMETERS.search(attributes[attribute]):
                    facts["asked_tier"] = asked[1].decode()
            elif (value := values[b"" + attributes[attribute]]) is not None:  # far quicker than `bytes()`
                facts[fact] = value
        return facts

    def _attribution(self, facts: Facts, attributes: Encoded, of_labels: _Named) -> Attribution | None:
        session = _text(facts.get("session"))
        labels: dict[str, str] = {}
        for label, value in self._read(attributes, of_labels).items():
            if len(labels) < MAX_LABELS and (text := _text(value)):
                labels[label] = text
        return Attribution(session, labels or None) if session or labels else None


def _choose(label_attributes: frozenset[str], attributes: tuple[object, ...]) -> tuple[_Named, _Named]:
    """Those that state a fact, the best spelling last; and those that give a label."""
    texts = [one for one in attributes if type(one) is str]
    known = sorted(FACTS.keys() & texts, key=FACTS.__getitem__, reverse=True)
    labelling = [one for one in texts if one in label_attributes or one.startswith(LABEL_PREFIX)]
    labels = [(label, one) for one in labelling if (label := name(one.removeprefix(LABEL_PREFIX)))]
    return [(FACTS[one][0], one) for one in known], sorted(labels)


def _role(facts: Facts, span_name: str) -> tuple[Role | None, bool]:
    """Also says whether the span is Claude Code's."""
    get = facts.get
    if get("logfire_kind") == "pending_span":
        return "unfinished", False
    if (span_name and span_name.startswith("claude_code.")) or get("claude_kind") == "llm_request":
        return ROLES.get(span_name, "model" if not span_name else None), True
    for word in (get("vercel_operation"), get("operation"), get("kind"), span_name):
        if word and type(word) is str and (role := ROLES.get(word.lower())):
            return role, False
    return "agent" if "agent" in facts and "model" not in facts else None, False


def _has_counts(facts: Facts) -> bool:
    return ("input" in facts or "output" in facts) and bool(
        count(facts.get("input")) or count(facts.get("output"))
    )


def _stream_part(facts: Facts, span: Span) -> StreamPart | None:
    kind = facts.get("logfire_kind")
    if kind == "log":
        return "end"
    has_reply = span.failed or "response" in facts or _has_counts(facts)
    return "start" if kind == "span" and not has_reply else None


def _text(value: object) -> str | None:
    return name(value if type(value) is str or value is None else str(value).lower())
