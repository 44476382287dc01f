"""A value keeps its colour from one chart to the next."""

from collections.abc import Hashable, Sequence
from functools import lru_cache

COLOURS = 14
"""As many as `page.css` has."""

_REMEMBERED = 200


def colours_of(subject: Hashable, values: Sequence[str | None]) -> list[int]:
    """`subject` says whose chart it is, and of which key. No two of `values` get the same colour."""
    known, chosen = _known(subject), []
    own = {known[value] for value in values if value in known}
    for value in values:
        colour = known.get(value)
        if colour is None or colour in chosen:
            given_out = list(known.values())
            free = [one for one in range(COLOURS) if one not in chosen and one not in own]
            colour = min(free, key=given_out.count)
            if len(known) < _REMEMBERED:
                known.setdefault(value, colour)
        chosen.append(colour)
    return chosen


@lru_cache(maxsize=1000)
def _known(subject: Hashable) -> dict[str | None, int]:
    return {}
