"""Lines for the prices file that make our cost the provider's, where the tokens agree."""

import json
from decimal import Decimal
from fractions import Fraction

from turnstream.pricing.prices import Prices
from turnstream.pricing.sources import first_to_hold
from turnstream.reconcile.verdicts import COST, Leeway, ReconciledRow


class Suggestions:
    """Takes each model's rows in the order of their days: a line holds until a later one replaces it."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._latest: dict[tuple[str, str], tuple[int, Fraction]] = {}

    def lines_for(self, row: ReconciledRow, day: int, leeway: Leeway) -> str | None:
        """Also for a row that agrees, if an earlier line would spoil that."""
        ours, theirs = row.ours[COST], row.theirs[COST]
        # OpenRouter's replies state their cost, which no adjustment changes.
        if row.verdict not in ("price_differs", "agrees") or row.provider == "openrouter":
            return None
        if not (ours and theirs is not None and theirs >= 0 and row.our_models):
            return None
        found = self._prices.sources(row.provider, row.our_models[0])
        adjustments = found[0].own_adjustments if found else self._prices.own.adjustments
        in_file = first_to_hold(
            (one for one in adjustments if found or one.covers(row.provider, "*")), None, day
        )
        factor = in_file.change if in_file else Fraction(1)
        if isinstance(factor, str) or not factor:
            return None
        unadjusted, since = ours / factor, (in_file.schedule.since if in_file else None) or 0

        def fits(one: Fraction, share: int = 1) -> bool:
            strict = Leeway(leeway.tolerance / share, leeway.rounding, leeway.fees)
            return not strict.side(COST, round(unadjusted * one), theirs)

        held = [self._latest.get((row.provider, model), (-1, factor)) for model in row.our_models]
        if all(fits(suggested if begun >= since else factor) for begun, suggested in held):
            return None
        if row.verdict == "price_differs":
            exact = theirs / unadjusted
            roundest = (round(exact, places) for places in range(2, 14))
            factor = next((one for one in roundest if fits(one, 10)), round(exact, 14))
        self._latest |= {(row.provider, model): (day, factor) for model in row.our_models}
        note = f"# In place of {self._prices.own.describe(in_file)}\n" if in_file and since == day else ""
        return note + _adjustment(row, factor)


def _adjustment(row: ReconciledRow, factor: Fraction) -> str:
    percent = (factor - 1) * 100
    models = json.dumps(row.our_models[0] if len(row.our_models) == 1 else row.our_models, ensure_ascii=False)
    return (
        f'[[adjust]]\nprovider = "{row.provider}"\nmodel = {models}\nfrom = {row.day}\n'
        f"percent = {Decimal(percent.numerator) / percent.denominator:f}\n"
    )
