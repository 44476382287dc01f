"""The spans of OTLP exports, sorted by trace, whichever encoding they came in."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial

from turnstream.model.decoding import Unreadable
from turnstream.traces.attributes import AllowList, Decode
from turnstream.traces.spans import Span

_NO_PARENT = bytes(8)
_NO_TRACE = bytes(16)


class Export:
    """`most_spans` bounds the spans, and also the resources and the scopes that hold them."""

    def __init__(self, label_attributes: Iterable[str] = (), most_spans: int | None = None) -> None:
        self.allow_list: Callable[[Decode], AllowList] = cache(partial(AllowList, tuple(label_attributes)))
        self.traces: dict[str, list[Span]] = defaultdict(list)
        self.rejected: Counter[str] = Counter()
        """How many spans were left out, by reason."""
        self._most_spans = most_spans
        self._counted: Counter[str] = Counter()

    def expect(self, parts: str, more: int) -> None:
        """Call it before reading them. Raises `Unreadable` if there are too many."""
        self._counted[parts] += more
        if self._most_spans is not None and self._counted[parts] > self._most_spans:
            raise Unreadable(f"export: expected at most {self._most_spans:,} {parts}", reason="too_large")

    def add(self, trace_id: bytes, span: Span) -> bool:
        """Whether its ids are sound, so that it was taken."""
        if len(trace_id) != 16 or trace_id == _NO_TRACE:
            self.rejected["traceId: expected 16 bytes, not all zero"] += 1
        elif len(span.id) != 8 or span.id == _NO_PARENT:
            self.rejected["spanId: expected 8 bytes, not all zero"] += 1
        elif len(span.parent) not in (0, 8):
            self.rejected["parentSpanId: expected 8 bytes or none"] += 1
        else:
            if span.parent == _NO_PARENT:
                span.parent = b""
            self.traces[trace_id.hex()].append(span)
            return True
        return False
