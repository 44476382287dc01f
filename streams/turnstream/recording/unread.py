"""Signs that a turn reached a model in a way that capture cannot read."""

from dataclasses import dataclass

from turnstream.model.limits import MAX_OBSERVATIONS


@dataclass(eq=False, slots=True)
class Sign:
    """`cause` says what was seen, and what to do. The turns of several Emitters may share one."""

    cause: str
    # An agent's run is any number of calls, so no report of a call accounts for it.
    is_of_agent: bool = False
    is_explained: bool = False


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

    def explain_one(self) -> None:
        while self._signs and self._signs[-1].is_explained:
            self._signs.pop()
        if self._signs and not self._signs[-1].is_of_agent:
            self._signs.pop().is_explained = True
            self.count -= 1

    def causes(self) -> list[str]:
        return list(dict.fromkeys(sign.cause for sign in self._signs if not sign.is_explained))
