"""How figures, times and keys are written for people. Everything here returns plain text."""

from datetime import UTC, date, datetime

from turnstream.model.money import dollars
from turnstream.reports.query import LABEL
from turnstream.reports.sums import Row
from turnstream.store.flattening import FIGURES

UNKNOWN = "unknown"

_AT_LEAST = "≥ "
_MINUS = "\N{MINUS SIGN}"


def money(row: Row, name: str) -> str:
    """`NAME_nano_usd`, or else its lower bound."""
    exact, at_least = row[f"{name}_nano_usd"], row[f"{name}_at_least_nano_usd"]
    if exact is not None:
        return dollars(exact)
    return dollars(at_least, at_least=True) if at_least else UNKNOWN


def cost(row: Row) -> str:
    return money(row, "cost")


def known(row: Row, name: str) -> str:
    """`NAME_nano_usd`, or else the part of it that is known, with a star."""
    amount = row[f"known_{name}_nano_usd"]
    if row[f"{name}_nano_usd"] is not None:
        return signed(amount)
    return f"{signed(amount)}*" if amount else UNKNOWN


def signed(nano_usd: int) -> str:
    return _MINUS * (nano_usd < 0) + dollars(abs(nano_usd))


def change(nano_usd: int) -> str:
    return "+" * (nano_usd > 0) + signed(nano_usd)


def share(part: float | None) -> str:
    return percent(None if part is None else 100 * part)


def month(text: str) -> str:
    """Such as `2026-12`."""
    return f"{date.fromisoformat(f'{text}-01'):%B %Y}"


def tokens(row: Row, figure: str) -> str:
    return bounded(*(row[name] for name in FIGURES[figure]))


def bounded(exact: int | None, at_least: int | None = None) -> str:
    if exact is not None:
        return f"{exact:,}"
    return f"{_AT_LEAST}{at_least:,}" if at_least else UNKNOWN


def short_tokens(row: Row, *figures: str) -> str:
    """The sum of these figures in a few digits. It rounds down, so that a lower bound stays one."""
    is_exact = all(row[FIGURES[figure][0]] is not None for figure in figures)
    count = sum(row[FIGURES[figure][1]] for figure in figures)
    for size, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M")):
        if count >= size:
            return f"{'' if is_exact else _AT_LEAST}{count * 10 // size / 10:,.1f}{suffix}"
    return bounded(count if is_exact else None, count)


def percent(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return "<0.1%" if 0 < value < 0.1 else ">99.9%" if 99.9 < value < 100 else f"{value:,.1f}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def ago(moment: datetime) -> str:
    seconds = int((datetime.now(UTC) - moment).total_seconds())
    for size, unit in ((86400, "day"), (3600, "hour"), (60, "minute"), (1, "second")):
        if seconds >= size:
            return f"{counted(seconds // size, unit)} ago"
    return "just now"


def key_name(key: str) -> str:
    return key.removeprefix(LABEL)


def value_name(value: str | None, key: str) -> str:
    return value or f"(no {key_name(key)})"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def code(name: str) -> str:
    """One of our own names, such as `rate_limited`, as words."""
    return sentence(name.replace("_", " "))
