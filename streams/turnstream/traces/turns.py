"""A trace's spans to the events of its turns, and to its tool calls."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import chain, islice

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from turnstream.model.events import Event, ModelUsage, Observation, ObservationEvent, Outcome
from turnstream.model.limits import MAX_LABELS
from turnstream.model.times import to_datetime
from turnstream.model.tool_call import ToolCall
from turnstream.providers.calls import Call
from turnstream.recording.recorder import Recorder
from turnstream.traces.calls import Tree, find_calls, not_yet_counted
from turnstream.traces.spans import Attribution, ModelWork, ReportedTrace, Span, pack

# A span does not say which server ran its tool.
TOOL_SERVER = "otlp"

_NOBODY = Attribution()
# With the ids of a trace's spans, these must fit in one Kafka record.
_OUTLINE_BYTES = 256 << 10
_REMEMBERED_JOBS = 2000


class TraceReport:
    """The same for the same spans, in any order and however often.

    With `earlier`, the spans came late, and only calls that are certainly new are reported. `is_cut` says
    that some spans were dropped.
    """

    def __init__(
        self,
        trace_id: str,
        spans: Iterable[Span],
        earlier: ReportedTrace | None = None,
        *,
        is_cut: bool = False,
    ) -> None:
        self.records: list[Event | ToolCall] = []
        self._trace_id = trace_id
        self._tree = tree = Tree(chain(earlier.outline, spans) if earlier else spans)
        self._root = tree.only_root
        self._attribution_of = _attributing(tree)
        self._jobs = dict(earlier.jobs) if earlier else {}
        self._forgotten_until = earlier.forgotten_until if earlier else 0
        found, has_doubt = find_calls(tree)
        self._calls = [one for one in not_yet_counted(tree, found) if one.start >= self._forgotten_until]
        if earlier:
            self._report_late(earlier)
            return
        # The spans that came prove nothing of those that did not. Only the root's count can.
        declared = self._root.observation_count if self._root else None
        is_plain = len(found) == len(self._calls) + sum(call.is_counted for call in found)
        is_plain &= not (has_doubt or is_cut or any(call.work and call.work.is_sum for call in found))
        self._report(None if declared is None else declared - len(found), is_plain)

    def left_behind(self) -> ReportedTrace:
        tree, calls = self._tree, {call.id for call in self._calls}
        counted = [one for one in tree.working if one.is_counted or one.id in calls]
        kept = counted + [one for one in tree.spans.values() if one.attribution or not one.parent]
        counted_ids = {span.id for span in counted}
        ids = tree.above(kept) | {span.id for span in kept}
        outline = [_in_outline(one, id in counted_ids) for id, one in tree.spans.items() if id in ids]
        reported = ReportedTrace(outline, self._jobs, self._forgotten_until)
        if len(pack(reported)) <= _OUTLINE_BYTES:
            return reported
        roots = [_in_outline(root, is_counted=False) for root in tree.roots[:1]]
        until = max((span.end for span in counted), default=0)
        jobs = dict(islice(self._jobs.items(), _REMEMBERED_JOBS))
        return ReportedTrace(roots, jobs, max(until, self._forgotten_until))

    def _report(self, missing_calls: int | None, is_plain: bool) -> None:
        tools, turns = _tool_spans(self._tree), self._by_attribution(self._calls)
        if not turns:
            is_emitters = any(span.is_counted for span in self._tree.spans.values())
            if (missing_calls or 0) > 0 or (tools and not is_emitters):
                whose = self._attribution_of(self._root or tools[0])
                turns[_digest(whose)] = whose, []
        for digest, (whose, own) in turns.items():
            job_id = self._jobs[digest] = self._trace_id + (f".{digest:016x}" if len(turns) > 1 else "")
            recorder = _recorded(self._trace_id, job_id, whose, own)
            # The root's count is the whole trace's, and cannot say which turn lacks a call.
            if missing_calls is None or not is_plain or (missing_calls and len(turns) > 1):
                recorder.doubt()
            else:
                recorder.expect(max(missing_calls, -len(own)))
            self._end(recorder)
        self.records += _tool_calls(self._trace_id, self._tree, tools)

    def _report_late(self, earlier: ReportedTrace) -> None:
        """A summary's labels cannot change, so calls with new ones form a child of the trace's first turn."""
        turns, first_job = self._by_attribution(self._calls), next(iter(self._jobs.values()), None)
        relabelled = self._by_attribution(self._relabelled(earlier)) if first_job else {}
        for digest, (whose, _) in (turns | relabelled).items():
            own = turns[digest][1] if digest in turns else []
            job_id, since = f"{self._trace_id}.{digest:016x}", None
            if digest in relabelled:
                # Sums by these labels lack the earlier calls, so the child's doubt must reach back to them.
                first = min(relabelled[digest][1], key=lambda span: (span.start or span.end, span.id))
                since = _time(first.start or first.end)
                job_id += f".{first.id.hex()}" if digest in self._jobs else ""
            elif known := self._jobs.get(digest):
                self.records += _late_observations(self._trace_id, known, whose, own)
                continue
            self._jobs.setdefault(digest, job_id)
            recorder = _recorded(self._trace_id, job_id, whose, own, first_job, since)
            recorder.doubt()
            self._end(recorder)

    def _relabelled(self, earlier: ReportedTrace) -> list[Span]:
        """The calls that were reported before their labels came. A new root stands for forgotten ones."""
        before = Tree(earlier.outline)
        whose_before = _attributing(before)
        spans = [
            span
            for span in earlier.outline
            if span.is_counted and span.work and whose_before(span) != self._attribution_of(span)
        ]
        if earlier.forgotten_until:
            spans += [root for root in self._tree.roots if root.attribution and not before.roots]
        return spans

    def _by_attribution(self, calls: list[Span]) -> dict[int, tuple[Attribution, list[Span]]]:
        turns: dict[int, tuple[Attribution, list[Span]]] = {}
        for call in calls:
            whose = self._attribution_of(call)
            turns.setdefault(_digest(whose), (whose, []))[1].append(call)
        return turns

    def _end(self, recorder: Recorder) -> None:
        roots = self._tree.roots
        outcome = Outcome(
            "failed" if any(one.failed for one in roots) else "completed" if roots else "uncertain"
        )
        recorder.end(outcome, _time(max(one.end for one in roots or self._tree.spans.values())))
        self.records += recorder.take_events()


def observation_of(trace_id: str, span: Span) -> Event | None:
    """What a span says by itself, if it is of a model's work."""
    if span.work is None:
        return None
    whose = _merged(span.service or _NOBODY, span.attribution)
    return _recorded(trace_id, trace_id, whose, [span]).take_events()[0]


def _late_observations(trace_id: str, job_id: str, whose: Attribution, calls: list[Span]) -> Iterator[Event]:
    for call in calls:
        for number, event in enumerate(_recorded(trace_id, job_id, whose, [call]).take_events()):
            assert isinstance(event, ObservationEvent)
            event.observation.id = call.id.hex() + (f".{number}" if number else "")
            event.observation.sequence, event.observation.uncounted = None, True
            yield event


def _recorded(
    trace_id: str,
    job_id: str,
    whose: Attribution,
    calls: list[Span],
    parent_job_id: str | None = None,
    since: datetime | None = None,
) -> Recorder:
    """`since` starts the turn before its calls, with a snapshot, which adds to no figure."""
    recorder = Recorder(
        {
            "runtime_job_id": job_id,
            "session_id": whose.session or trace_id,
            "turn_id": job_id,
            "generation": 0,
            "trace_id": trace_id,
            "parent_job_id": parent_job_id,
            "labels": whose.labels,
        }
    )
    if since:
        recorder.snapshot(Observation("earlier-calls", scope="provider_snapshot"), since)
    for span in calls:
        assert span.work is not None
        given = {"auxiliary": True} if span.work.is_embedding else None
        recorder.record(_call(span.id.hex(), span.work), given, _time(span.end))
    return recorder


def _call(id: str, work: ModelWork) -> Call:
    usage = ModelUsage(*work.counts) if work.counts else None
    call = Call(
        id=id,
        model=work.model,
        service_tier=work.service_tier,
        finish_reason=work.finish_reason,
        usage=usage,
        failure_cause=work.failure_cause,
        cache_write_1h_input_tokens=work.hourly_cache_writes,
        multi_pass=work.is_sum,
        provider=work.provider,
        price_context=work.price_context,
        billed_units=work.billed_units,
    )
    if work.is_partial:
        call.usage, call.usage_at_least, call.cache_write_1h_input_tokens = None, usage, None
    elif usage and work.is_output_partial:
        call.usage, call.usage_at_least = (
            replace(usage, output_tokens=None, reasoning_output_tokens=None),
            usage,
        )
    if work.compaction:
        call.passes = [Call(usage=ModelUsage(True, *work.compaction), multi_pass=True)]
    return call


def _in_outline(span: Span, is_counted: bool) -> Span:
    """Only what tells whether a later span is a call, and whose."""
    if not (span.work or span.tool or span.is_counted or is_counted):
        return span
    work = span.work if is_counted else None
    if work:
        work = ModelWork(
            work.counts,
            work.is_partial,
            response=work.response,
            instrumentation=work.instrumentation,
            is_sum=work.is_sum,
        )
    return replace(span, work=work, tool=None, is_counted=is_counted)


def _digest(whose: Attribution) -> int:
    return xxh3_64_intdigest(pack(whose))


def _time(micros: int) -> datetime | None:
    return to_datetime(micros // 1000 or None)


def _attributing(tree: Tree) -> Callable[[Span], Attribution]:
    """A span takes its session, and each label, from the nearest of its ancestors that has it."""
    root = tree.only_root
    # The root is above every span, also where the spans between them are missing.
    above_all = (root and root.attribution) or _NOBODY
    inherited = tree.inherited(lambda _: above_all, lambda outer, span: _merged(outer, span.attribution))
    # Libraries put the session on their own spans only, so one that is alone in a trace is everyone's.
    sessions = {span.attribution.session for span in tree.spans.values() if span.attribution} - {None}
    default = Attribution(sessions.pop()) if len(sessions) == 1 else None
    roots_service = (root and root.service) or _NOBODY

    def of(span: Span) -> Attribution:
        return _merged(_merged(_merged(roots_service, span.service), default), inherited(span))

    return of


def _merged(outer: Attribution, inner: Attribution | None) -> Attribution:
    if inner is None or inner is _NOBODY or inner == outer:
        return outer
    if outer is _NOBODY:
        return inner
    labels = inner.labels or outer.labels
    if inner.labels and outer.labels:
        labels = dict(sorted((outer.labels | inner.labels).items())[:MAX_LABELS])
    return Attribution(inner.session or outer.session, labels)


def _tool_spans(tree: Tree) -> list[Span]:
    """In the order of their ends. A tool's span directly below its namesake is a second library's copy."""
    tools = [
        span
        for span in tree.spans.values()
        if span.tool and not ((parent := tree.spans.get(span.parent)) and parent.tool == span.tool)
    ]
    return sorted(tools, key=lambda span: (span.end, span.id))


def _tool_calls(trace_id: str, tree: Tree, tools: list[Span]) -> Iterator[ToolCall]:
    failed = {span.parent for span in tree.spans.values() if span.fails_parent} if tools else set()
    for span in tools:
        assert span.tool is not None
        outcome = "error" if span.failed or span.id in failed else "ok"
        elapsed = max(0, span.end - span.start) // 1000 if span.start else 0
        yield ToolCall(TOOL_SERVER, span.tool, outcome, elapsed, trace_id)
