"""Keeps a trace's spans in a table until the trace is over, and reports each of its calls once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from turnstream.model.events import Event
from turnstream.model.tool_call import ToolCall
from turnstream.traces.calls import Tree
from turnstream.traces.spans import Span, pack, unpack_span
from turnstream.traces.stored import ClosedTrace, OpenTrace, Page, Traces, page_key
from turnstream.traces.turns import TraceReport

ROOTLESS_MILLIS = 600_000
MAX_SPANS = 200_000
MAX_TRACE_BYTES = 32 << 20

_LABELS_WAIT_MILLIS = 86_400_000
_PAGE_BYTES = 8 << 10
_REMEMBERED_SPANS = 50_000  # their ids must fit in one Kafka record
_SPANS_CLOSED_AT_ONCE = 20_000


@dataclass(frozen=True)
class Periods:
    quiet_millis: int
    closed_retention_millis: int
    rootless_millis: int = ROOTLESS_MILLIS


@dataclass(slots=True)
class Assembled:
    records: list[Event | ToolCall] = field(default_factory=list)
    late: list[tuple[str, Span]] = field(default_factory=list)
    """Models' and tools' spans that came after their trace was reported, each with its trace's id."""
    over_capacity: list[str] = field(default_factory=list)
    """Traces that have just passed a limit."""
    accepted: int = 0
    repeated: int = 0
    dropped: int = 0
    reported_traces: int = 0
    empty_traces: int = 0


def apply(
    traces: Traces, arrivals: Mapping[str, list[Span]], periods: Periods, now: int, settled_until: int = 0
) -> Assembled:
    """Takes new spans by trace id, then closes the traces whose deadline is up to `settled_until`."""
    assembly = _Assembly(traces, periods, now)
    for trace_id, spans in arrivals.items():
        assembly.take(trace_id, spans)
    if settled_until:
        assembly.fire_deadlines(settled_until)
    return assembly.result


class _Assembly:
    """The work on one batch."""

    def __init__(self, traces: Traces, periods: Periods, now: int) -> None:
        self.result = Assembled()
        self._traces = traces
        self._quiet_ends = now + periods.quiet_millis
        self._patience_ends = now + max(periods.rootless_millis, periods.quiet_millis)
        self._retention_ends = now + periods.closed_retention_millis
        self._labels_wait_ends = min(now + _LABELS_WAIT_MILLIS, self._retention_ends)

    def take(self, trace_id: str, spans: list[Span]) -> None:
        key = trace_id.encode()
        trace = self._traces.load(key)
        if isinstance(trace, ClosedTrace):
            spans = self._late(trace_id, trace, spans)
            if not (trace.reported and any(one.work or one.attribution or not one.parent for one in spans)):
                if any(one.is_reportable for one in spans):
                    self._traces.changes[key] = trace
                return
            # The labels of a late call may be on spans that come later still.
            has_root = not all(span.parent for span in trace.reported.outline)
            trace = OpenTrace(None, [], has_root=has_root, is_reportable=True, earlier=trace)
        elif not isinstance(trace, OpenTrace):
            trace = OpenTrace(None, [])
        elif trace.earlier and (spans := self._late(trace_id, trace.earlier, spans)):
            self._traces.changes[key] = trace
        if trace.over_capacity:
            self.result.dropped += len(spans)
            return
        new = {pack(span): span for span in spans}
        for page in self._pages(key, trace):
            for packed in new.keys() & page:
                del new[packed]
        self.result.repeated += len(spans) - len(new)
        if not new:
            return
        for place, (packed, span) in enumerate(new.items()):
            if trace.spans >= MAX_SPANS or trace.size_bytes + len(packed) > MAX_TRACE_BYTES:
                trace.over_capacity = True
                self.result.over_capacity.append(trace_id)
                self.result.dropped += len(new) - place
                break
            self._keep(key, trace, packed, span)
        # A request may end long before the agent that it started makes a call. So a trace with nothing to
        # report keeps its root, and the labels on it, for as long as a trace without a root waits.
        trace.deadline = self._quiet_ends if trace.has_root and trace.is_reportable else self._patience_ends
        trace.is_dormant = False
        self._traces.changes[key] = trace

    def fire_deadlines(self, until: int) -> None:
        changes, closed_spans = self._traces.changes, 0
        for key, trace in self._traces.due(until).items():
            if not isinstance(trace, OpenTrace) or trace.is_dormant:
                changes[key] = None
            elif closed_spans >= _SPANS_CLOSED_AT_ONCE:
                changes[key] = trace  # stored again, so that it comes due again
            else:
                closed_spans += trace.spans
                changes[key] = self._close(key, trace)
                changes.update((page_key(key, number), None) for number in range(trace.pages))

    def _keep(self, key: bytes, trace: OpenTrace, packed: bytes, span: Span) -> None:
        before = trace.size_bytes
        trace.recent.append(packed)
        trace.spans += 1
        trace.size_bytes += len(packed)
        trace.has_root = trace.has_root or not span.parent
        trace.is_reportable = trace.is_reportable or span.is_reportable
        trace.has_labels = trace.has_labels or bool(span.attribution and span.attribution.labels)
        trace.expects_calls = trace.expects_calls or bool(span.observation_count)
        if trace.size_bytes // _PAGE_BYTES > before // _PAGE_BYTES:
            self._traces.changes[page_key(key, trace.pages)] = Page(None, trace.recent)
            trace.pages += 1
            trace.recent = []
        self.result.accepted += not (trace.earlier and span.is_reportable)

    def _pages(self, key: bytes, trace: OpenTrace) -> Iterator[list[bytes]]:
        for number in range(trace.pages):
            page = self._traces.load(page_key(key, number))
            if isinstance(page, Page):  # else the read failed, and the table commits nothing
                yield page.spans
        yield trace.recent

    def _close(self, key: bytes, trace: OpenTrace) -> ClosedTrace | OpenTrace | None:
        if not (trace.is_reportable or trace.expects_calls):
            self.result.empty_traces += 1
            # Nothing was reported, so later spans may start it again.
            return self._dormant(self._spans(key, trace)) if trace.has_labels else None
        spans = self._spans(key, trace)
        earlier = trace.earlier
        found = TraceReport(
            key.decode(), spans, earlier.reported if earlier else None, is_cut=trace.over_capacity
        )
        self.result.records += found.records
        self.result.reported_traces += not earlier
        ids = earlier.span_ids if earlier else [span.id for span in spans if span.is_reportable]
        return ClosedTrace(self._retention_ends, ids[:_REMEMBERED_SPANS], found.left_behind())

    def _spans(self, key: bytes, trace: OpenTrace) -> list[Span]:
        return list(map(unpack_span, chain.from_iterable(self._pages(key, trace))))

    def _dormant(self, spans: list[Span]) -> OpenTrace:
        """Keeps what gives labels, for a first call that waits in a queue or for someone's approval."""
        tree = Tree(spans)
        labelling = [span for span in spans if span.attribution or not span.parent]
        ids = {span.id for span in labelling} | tree.above(labelling)
        packed = [pack(span) for span in spans if span.id in ids]
        if sum(map(len, packed)) > _PAGE_BYTES:
            packed = list(map(pack, tree.roots[:1]))
        trace = OpenTrace(self._labels_wait_ends, packed, has_labels=True, is_dormant=True)
        trace.spans, trace.size_bytes, trace.has_root = len(packed), sum(map(len, packed)), bool(tree.roots)
        return trace

    def _late(self, trace_id: str, trace: ClosedTrace, spans: list[Span]) -> list[Span]:
        """Those that the trace is not known to have had."""
        late = {span.id: span for span in spans}
        outline = trace.reported.outline if trace.reported else ()
        for id in late.keys() & chain(trace.span_ids, (span.id for span in outline)):
            del late[id]
        reportable = [span for span in late.values() if span.is_reportable]
        self.result.repeated += sum(span.is_reportable for span in spans) - len(reportable)
        self.result.late += [(trace_id, one) for one in reportable if not (one.work and one.work.is_sum)]
        if len(trace.span_ids) + len(reportable) <= _REMEMBERED_SPANS:
            trace.span_ids += [span.id for span in reportable]
        return list(late.values())
