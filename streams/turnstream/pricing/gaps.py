"""What keeps a line's cost from being exact: the codes of `Line.cost_missing`, and their words.

Summaries keep the codes, so none may change its meaning.
"""

from typing import Any, NamedTuple

from turnstream.model.lines import Line
from turnstream.pricing.offers import UNKNOWN

SETTING = "TURNSTREAM_PRICES_FILE"

PROVIDER = "provider"
MODEL = "price:model"
APPROXIMATE = "price:approximate"
TIME = "price:time"
THRESHOLD = "price:threshold"
CONTRADICTION = "count:contradictory"
DISPUTE = "count:disputed"
TOO_LARGE = "count:too_large"
PASSES = "count:passes"
TOOLS = "count:tools"
HOURLY_WRITES = "count:cache_write_1h_input_tokens"

MOST_CODES = 4
_LONGEST_NAME = 70  # characters, so that a code fits in 300 bytes

_THEN_REPRICE = "then run `turnstream reprice --apply`."
_ADD_A_PRICE = f"Add a [[price]] to the file in {SETTING}, {_THEN_REPRICE}"
_FROM_THE_PRODUCER = "Have the producer report it. An Emitter reads it from the provider's reply."
_FIXED = {
    PROVIDER: (
        "The calls to {model} name no provider.",
        f"Name it in the calls, or under [assume_provider] in the file in {SETTING}, {_THEN_REPRICE}",
    ),
    MODEL: ("There is no price for {model}.", _ADD_A_PRICE),
    APPROXIMATE: ("The list price of {model} is only approximate for these calls.", _ADD_A_PRICE),
    TIME: (
        "The calls to {model} have no time, and its price depends on that.",
        f"Give them an occurred_at, or add a [[price]] to the file in {SETTING}.",
    ),
    THRESHOLD: (
        "Some of the calls to {model} are above a long-context threshold, and were added up with others "
        "before that threshold was known.",
        "Nothing can part them now. Later turns are exact.",
    ),
    CONTRADICTION: (
        "A call to {model} has a count that is larger than its whole, such as more cached input than input.",
        "Check the producer's counts, and its input_includes_cache.",
    ),
    DISPUTE: (
        "A call to {model} was reported twice, with another provider, tier, context, unit or stated cost.",
        "Give each call an id of its own, and send a repeat unchanged.",
    ),
    TOO_LARGE: ("The cost of {model} is too large to store.", "Check the producer's counts."),
    PASSES: (
        "A call to {model} adds up several passes, and each may have been below the long-context threshold.",
        "None: the provider does not report each pass. `turnstream reconcile` shows what it charged.",
    ),
    TOOLS: (
        "A call to {model} ran the provider's own tools, and its producer does not count those.",
        "Upgrade the producer's Emitter, or have it name the provider and the billed_units.",
    ),
}
# The value that most people have, and what else it can be.
_ASSUMPTIONS = {
    ("azure", "region"): ("global", 'A Data Zone deployment is "us" or "eu".'),
    ("aws", "region"): ("us-east-1", "Give the region that you call."),
    ("aws", "profile"): ("global", 'Any other inference profile, or none, is "regional".'),
    (None, "region"): ("global", "For a regional endpoint, give its region."),
    (None, "service_tier"): ("default", 'Fast mode is "priority".'),
    (None, "cache_ttl"): ("5m", 'If you cache for an hour, it is "1h".'),
    (None, "refusal"): ("unbilled", 'In the categories that are billed, it is "billable".'),
}
ASSUMED_KEYS = sorted({key for _, key in _ASSUMPTIONS})


class Gap(NamedTuple):
    """Whole sentences, which may hold a producer's text."""

    problem: str
    remedy: str
    setting: str | None = None
    """The one line of the prices file that settles it, if there is one. `remedy` has it too."""


def of_count(name: str) -> str:
    return f"count:{name[:_LONGEST_NAME]}"


def of_unit(name: str) -> str:
    return f"unit:{name[:_LONGEST_NAME]}"


def of_context(pair: tuple[str, str]) -> str:
    key, value = pair
    is_assumed = value == UNKNOWN and key in ASSUMED_KEYS
    return f"assume:{key}" if is_assumed else f"context:{f'{key}={value}'[:_LONGEST_NAME]}"


def gaps_of(line: Line[Any]) -> list[Gap]:
    """Empty for an exact cost, and for a line of an older version, which kept no details."""
    model = (line.model or "an unnamed model") + (f" at {line.provider}" if line.provider else "")
    return [_gap(code, line.provider, model) for code in line.cost_missing]


def _gap(code: str, provider: str | None, model: str) -> Gap:
    kind, _, name = code.partition(":")
    if code in _FIXED:
        problem, remedy = _FIXED[code]
        return Gap(problem.format(model=model), remedy)
    if code == HOURLY_WRITES:
        problem = f"The calls to {model} lack {name}: a cache write for an hour costs more than a short one."
        return _assumption(problem, provider, "cache_ttl")
    if kind == "assume" and name in ASSUMED_KEYS:
        return _assumption(
            f"The price of {model} depends on the {name}, which its calls do not show.", provider, name
        )
    if kind == "count":
        return Gap(f"A call to {model} lacks {name}, which its price needs.", _FROM_THE_PRODUCER)
    if kind == "unit":
        return Gap(f"There is no price for the {name} of {model}.", _ADD_A_PRICE)
    if kind == "context":
        remedy = (
            f"Add a [[price]] or an [[adjust]] with that `when` to the file in {SETTING}, {_THEN_REPRICE}"
        )
        return Gap(f"There is no exact price for {model} with {name}.", remedy)
    return Gap(f"The cost of {model} lacks {code}.", "Upgrade Turnstream, which will then say more.")


def _assumption(problem: str, provider: str | None, key: str) -> Gap:
    provider = (provider or "").lower()
    value, others = _ASSUMPTIONS.get((provider, key)) or _ASSUMPTIONS.get((None, key)) or ("", "")
    is_plain = provider.isascii() and provider.replace("-", "").replace("_", "").isalnum()
    setting = f'assume.{provider if is_plain else "PROVIDER"}.{key} = "{value}"'
    return Gap(
        problem, f"Put `{setting}` at the top of the file in {SETTING}, {_THEN_REPRICE} {others}", setting
    )
