"""`modelUsage`, the Claude Agent SDK's running total for each model, and a turn's certain share of it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from turnstream.model.events import ModelUsage, Observation
from turnstream.providers.agents import bound_on_calls, growth
from turnstream.providers.fields import Fields, camel, count, fields, name

# These two add their own mark to the `msg_` that begins an id of Anthropic's.
_PROVIDERS_BY_ID = {"msg_bdrk_": "aws", "msg_vrtx_": "google"}
_PROVIDERS = {"firstParty": "anthropic", "bedrock": "aws", "vertex": "google", "foundry": "azure"}
# In the order of `Used`.
_KEYS = (
    "inputTokens",
    "cacheReadInputTokens",
    "cacheCreationInputTokens",
    "outputTokens",
    "cacheCreationEphemeral1hInputTokens",
    "webSearchRequests",
)


class Used(NamedTuple):
    fresh_input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    hourly_cache_write: int = 0
    web_searches: int = 0

    @classmethod
    def of(cls, usage: ModelUsage | None, hourly_cache_write: int | None = None) -> "Used":
        if usage is None or usage.input_tokens is None:
            return cls()
        read, write = usage.cache_read_input_tokens or 0, usage.cache_write_input_tokens or 0
        fresh = usage.input_tokens - (read + write if usage.input_includes_cache else 0)
        return cls(fresh, read, write, usage.output_tokens or 0, hourly_cache_write or 0)

    @property
    def input(self) -> int:
        return self.fresh_input + self.cache_read + self.cache_write

    def plus(self, other: "Used") -> "Used":
        return Used(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


Totals = Mapping[str, Used]
"""By model."""
NOTHING_USED = Used()


def provider_of_message(id: str) -> str | None:
    return _PROVIDERS_BY_ID.get(id[:9], "anthropic" if id.startswith("msg_") else None)


def region_of_message(provider: str | None) -> dict[str, str] | None:
    """Google sells Claude only through Vertex, whose price depends on a region that no message shows."""
    return {"region": "unknown"} if provider == "google" else None


def model_of(key: object) -> str | None:
    """A model may be listed with a suffix, as in `large[1m]`, and then perhaps twice."""
    return name((name(key) or "").partition("[")[0])


def totals_of(model_usage: Fields) -> Totals:
    totals: dict[str, Used] = {}
    for key in model_usage:
        entry = fields(model_usage.get(key))
        used = Used(*(count(camel(entry, member)) or 0 for member in _KEYS))
        if (model := model_of(key)) and used.input:
            totals[model] = totals.get(model, NOTHING_USED).plus(used)
    return totals


def share(totals: Totals, before: Totals | None, seen: Totals, other_input: int) -> Totals | None:
    """What the totals grew by in a turn whose messages used `seen`. None if that cannot be known.

    A resumed session starts with the totals of its earlier turns. Without `before`, a turn is known to be
    the first if it explains every model that it names or that has used the cache. `other_input` is what
    it is known to have used besides, of whichever model.
    """
    if before is None:
        busy = seen.keys() | {model for model, used in totals.items() if used.input > used.fresh_input}
        rest = [totals.get(one, NOTHING_USED).input - seen.get(one, NOTHING_USED).input for one in busy]
        return totals if seen and min(rest) >= 0 and sum(rest) == other_input else None
    grown = {}
    for model in before.keys() | totals.keys():
        if (more := growth(totals.get(model, NOTHING_USED), before.get(model, NOTHING_USED))) is None:
            return None
        grown[model] = Used(*(one or 0 for one in more))
    return grown if totals else None


def bounds(turn_id: str, used: Totals, model_usage: Fields, provider: str | None) -> Iterator[Observation]:
    """`provider` is for versions whose totals name none."""
    named = {model_of(key): name(fields(model_usage.get(key)).get("provider")) for key in model_usage}
    for model, one in sorted(used.items()):
        if one.input:
            usage = ModelUsage(True, one.input, one.output, one.cache_read, one.cache_write)
            served_by = _PROVIDERS.get(said) if (said := named.get(model)) else provider
            if bound := bound_on_calls(turn_id, model, served_by, usage):
                bound.cache_write_1h_input_tokens = min(one.hourly_cache_write, one.cache_write) or None
                bound.billed_units = {"web_searches": one.web_searches} if one.web_searches else None
                bound.price_context = region_of_message(served_by)
                yield bound
