"""A trace's spans to the events of its turns, and to its tool calls."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from xxhash import xxh3_64_hexdigest

from turnstream.model.events import Event, ModelUsage, Outcome
from turnstream.model.limits import MAX_LABELS
from turnstream.model.times import to_datetime
from turnstream.model.tool_call import ToolCall
from turnstream.providers.calls import Call
from turnstream.recording.recorder import Recorder
from turnstream.traces.calls import Tree, find_calls
from turnstream.traces.spans import Attribution, Span, pack

# A span does not say which server ran its tool.
TOOL_SERVER = "otlp"

_NOBODY = Attribution()


def report(trace_id: str, spans: Iterable[Span], *, is_cut: bool = False) -> list[Event | ToolCall]:
    """The same for the same spans, in any order and however often. `is_cut` says that some were dropped."""
    tree = Tree(spans)
    calls, has_doubt = find_calls(tree)
    tools = _tool_spans(tree)
    if not (calls or tools):
        return []
    root = tree.roots[0] if len(tree.roots) == 1 else None
    attribution_of = _attributing(tree, root)
    turns: dict[bytes, tuple[Attribution, list[Span]]] = {}
    for call in calls:
        whose = attribution_of(call)
        turns.setdefault(pack(whose), (whose, []))[1].append(call)
    if not calls:
        turns[b""] = attribution_of(root or tools[0]), []

    declared = None if root is None or has_doubt or is_cut else root.observation_count
    status: Any = "uncertain" if not tree.roots else "completed"
    if any(one.failed for one in tree.roots):
        status = "failed"
    ended_at = _time(max(one.end for one in tree.roots or tree.spans.values()))
    records: list[Event | ToolCall] = []
    for packed, (whose, own) in turns.items():
        job_id, count = trace_id, declared
        if len(turns) > 1:  # the root's count is the whole trace's, and cannot say which turn lacks a call
            job_id = f"{trace_id}.{xxh3_64_hexdigest(packed)}"
            count = len(own) if declared == len(calls) else None
        recorder = _recorded(trace_id, job_id, whose, own)
        recorder.end(outcome := Outcome(status), ended_at)
        outcome.observation_count = count  # the spans that came prove nothing of those that did not
        records += recorder.take_events()
    return [*records, *_tool_calls(trace_id, tree, tools)]


def observation_of(trace_id: str, span: Span) -> Event | None:
    """What a span says by itself, if it is of a model's work."""
    if span.work is None:
        return None
    whose = _merged(span.service or _NOBODY, span.attribution)
    return _recorded(trace_id, trace_id, whose, [span]).take_events()[0]


def _recorded(trace_id: str, job_id: str, whose: Attribution, calls: list[Span]) -> Recorder:
    recorder = Recorder(
        {
            "runtime_job_id": job_id,
            "session_id": whose.session or trace_id,
            "turn_id": job_id,
            "generation": 0,
            "trace_id": trace_id,
            "labels": whose.labels,
        }
    )
    for span in calls:
        work = span.work
        assert work is not None
        usage = ModelUsage(*work.counts) if work.counts else None
        call = Call(
            id=span.id.hex(),
            model=work.model,
            service_tier=work.service_tier,
            finish_reason=work.finish_reason,
            usage=None if work.is_partial else usage,
            usage_at_least=usage if work.is_partial else None,
            failure_cause=work.failure_cause,
            cache_write_1h_input_tokens=None if work.is_partial else work.hourly_cache_writes,
            provider=work.provider,
            price_context=work.price_context,
            billed_units=work.billed_units,
        )
        recorder.record(call, {"auxiliary": True} if work.is_embedding else None, _time(span.end))
    return recorder


def _time(micros: int) -> datetime | None:
    return to_datetime(micros // 1000 or None)


def _attributing(tree: Tree, root: Span | None) -> Callable[[Span], Attribution]:
    """A span takes its session, and each label, from the nearest of its ancestors that has it."""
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
