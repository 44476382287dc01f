"""The limits that a turn's own code has asked for."""

from turnstream.errors import TurnstreamError
from turnstream.model.events import ModelUsage


class LimitExceeded(TurnstreamError):
    """Raised in place of a model request, when a turn has reached a limit or an enforced budget."""


class Allowance:
    """What a turn and the turns within it may use, and have used."""

    def __init__(self, max_calls: int | None, max_tokens: int | None, outer: "Allowance | None") -> None:
        self._max_calls, self._max_tokens = max_calls, max_tokens
        self._with_outer: list[Allowance] = (
            [self, *(one for one in outer._with_outer if one._is_set())] if outer else [self]
        )
        self._calls = self._tokens = 0
        self._own = (0, 0)

    def update(self, calls: int, tokens: int) -> None:
        """Takes the turn's own figures so far. They can fall, as when a request is refused."""
        more_calls, more_tokens = calls - self._own[0], tokens - self._own[1]
        self._own = calls, tokens
        for one in self._with_outer:
            one._calls += more_calls
            one._tokens += more_tokens

    def reached(self) -> str | None:
        for one in self._with_outer:
            if one._max_calls is not None and one._calls >= one._max_calls:
                return f"its limit of {one._max_calls:,} calls"
            if one._max_tokens is not None and one._tokens >= one._max_tokens:
                return f"its limit of {one._max_tokens:,} tokens"
        return None

    def _is_set(self) -> bool:
        return self._max_calls is not None or self._max_tokens is not None


def tokens_of(usage: ModelUsage | None, at_least: ModelUsage | None) -> int:
    """Input with the cache, and output, as far as they are known."""
    if (known := at_least or usage) is None:
        return 0
    cache = (known.cache_read_input_tokens or 0) + (known.cache_write_input_tokens or 0)
    return (
        (known.input_tokens or 0) + (known.output_tokens or 0) + cache * (known.input_includes_cache is False)
    )
