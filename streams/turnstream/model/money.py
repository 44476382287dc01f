"""Money as whole nano-dollars: billionths of a US dollar."""

from decimal import Decimal

NANO_PER_USD = 10**9


def dollars(nano_usd: int) -> str:
    """For people: cents from a dollar up, and below that three digits, so that no cost looks like nothing."""
    amount = Decimal(nano_usd) / NANO_PER_USD
    places = 2 if not nano_usd or amount >= 1 else min(2 - amount.adjusted(), 9)
    whole, _, fraction = f"{amount:,.{places}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"
