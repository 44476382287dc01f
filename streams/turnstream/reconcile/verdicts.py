"""Both sides of one day and model, and what their difference means."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from msgspec import Struct

Verdict = Literal["agrees", "unattributed", "overcounted", "price_differs", "cost_differs", "unknown"]
DIFFERENCES = ("unattributed", "overcounted", "price_differs", "cost_differs")
ALL_MODELS = "*"

_JUDGED = ("input_tokens", "output_tokens")
_CACHE = ("cache_read_input_tokens", "cache_write_input_tokens")
TOKENS = (*_JUDGED, *_CACHE)
COST = "cost_nano_usd"
BOUNDS = {name: f"{name}_at_least" for name in TOKENS} | {COST: "cost_at_least_nano_usd"}


class ReconciledRow(Struct):
    day: str
    provider: str
    model: str | None
    verdict: Verdict | None
    """None if the report does not cover the whole day."""
    theirs: dict[str, int | None]
    """None is what their reports do not tell."""
    ours: dict[str, int | None]
    """As in a row of `report`."""
    our_models: list[str]
    suggested_prices: str | None = None


@dataclass(frozen=True)
class Leeway:
    tolerance: Fraction
    rounding: int = 0
    """Of their cost, in nano-dollars."""
    fees: int = 0
    """Nano-dollars that they charged for no model, as for searches. We count those with the model."""

    def side(self, name: str, ours: int, theirs: int) -> int:
        """1 if ours is clearly more, -1 if it is clearly less, and else 0."""
        rounding, fees = (self.rounding, self.fees) if name == COST else (0, 0)
        allowed = max(self.tolerance * abs(theirs), Fraction(rounding))
        return (ours - theirs - max(fees, 0) > allowed) - (theirs - ours > allowed)


def judge(theirs: dict[str, int | None], ours: dict[str, int | None], leeway: Leeway) -> Verdict:
    sides = {
        name: leeway.side(name, ours[bound] or 0, told)
        for name, bound in BOUNDS.items()
        if (told := theirs[name]) is not None
    }
    if any(sides.get(name, 0) > 0 for name in _JUDGED):
        return "overcounted"
    if fewer := [name for name in _JUDGED if sides.get(name)]:
        return "unattributed" if any(ours[name] is not None for name in fewer) else "unknown"
    if not sides.get(COST):
        return "agrees"
    if ours[COST] is None:
        return "unknown" if sides[COST] < 0 else "cost_differs"
    if not ours["calls"] and sides[COST] < 0:
        return "unattributed"
    tokens_agree = "input_tokens" in sides and all(ours[name] is not None for name in _JUDGED)
    return "price_differs" if tokens_agree and not any(sides.get(name) for name in _CACHE) else "cost_differs"
