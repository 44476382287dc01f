"""Money as whole nano-dollars: billionths of a US dollar."""

from decimal import ROUND_FLOOR, ROUND_HALF_EVEN, Decimal

NANO_PER_USD = 10**9


def dollars(nano_usd: int, *, at_least: bool = False) -> str:
    """For people: cents from a dollar up, and below that three digits, so that no cost looks like nothing."""
    amount = Decimal(nano_usd) / NANO_PER_USD
    places = 2 if not nano_usd or amount >= 1 else min(2 - amount.adjusted(), 9)
    amount = amount.quantize(Decimal(1).scaleb(-places), ROUND_FLOOR if at_least else ROUND_HALF_EVEN)
    whole, _, fraction = f"{amount:,f}".partition(".")
    return f"{'≥ ' if at_least else ''}${whole}.{fraction.rstrip('0'):0<2}"
