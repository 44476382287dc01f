"""Signs that a turn reached a model in a way that capture cannot read."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from turnstream.model.limits import MAX_OBSERVATIONS

_MOST_SEARCHED = 1000
# What a reply may add to the name that was asked for, or leave out.
_AROUND_NAME = re.compile(r"^.*/|[-@:](latest|\d{4}-?\d\d-?\d\d|\d{3,4})$")


@dataclass(eq=False, slots=True)
class Sign:
    """`cause` says what was seen, and what to do. The turns of several Emitters may share one."""

    cause: str
    # An agent's run is any number of calls, so no report of a call accounts for it.
    is_of_agent: bool = False
    is_explained: bool = False
    # The one that the request asked for, if that could be read.
    model: str | None = None


class UnreadCalls:
    """Each report of a call that was not captured explains one sign. Any that is left costs the total."""

    def __init__(self) -> None:
        self.count = 0
        self._signs: list[Sign] = []
        self._sources: set[object] = set()

    def add(self, sign: Sign, source: object = None) -> bool:
        """A `source`, such as a socket, counts only once. Says whether the sign is new."""
        if source in self._sources:
            return False
        if source is not None:
            self._sources.add(source)
        self.count += 1
        # One more than a turn can report, so that some are left.
        if len(self._signs) <= MAX_OBSERVATIONS:
            self._signs.append(sign)
        return True

    def explain_one(self, model: object = None) -> None:
        """The latest that can be a call of `model`; one that asked for it before one that named none."""
        signs = self._signs
        while signs and signs[-1].is_explained:
            signs.pop()
        wanted, found = _family(model) if isinstance(model, str) else None, None
        for sign in islice(reversed(signs), _MOST_SEARCHED):
            if sign.is_explained or sign.is_of_agent:
                continue
            if not wanted or (sign.model and _family(sign.model) == wanted):
                found = sign
                break
            if not (found or sign.model):
                found = sign
        if found:
            found.is_explained = True
            self.count -= 1

    def causes(self) -> list[str]:
        return list(dict.fromkeys(sign.cause for sign in self._signs if not sign.is_explained))


@lru_cache(maxsize=256)
def _family(model: str) -> str:
    return _AROUND_NAME.sub("", model.lower())
