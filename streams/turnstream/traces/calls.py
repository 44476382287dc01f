"""Which of a trace's spans are model calls. The answer does not depend on their order or on repeats."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import TypeVar

from msgspec.structs import replace

from turnstream.traces.spans import ModelWork, Span, pack

T = TypeVar("T")

# A span is compared with at most this many calls that ran at the same time, and as many with its counts.
_MOST_COMPARED = 100


class Tree:
    """A trace's spans by id. Parents may be missing, and may even form a circle."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans: dict[bytes, Span] = {}
        for span in spans:
            known = self.spans.setdefault(span.id, span)
            if known is not span and known != span:
                self.spans[span.id] = _reconciled(known, span)
        self.working = [span for span in self.spans.values() if span.work]
        """Those that tell of a model's work."""
        self.roots = [span for span in self.spans.values() if not span.parent]
        self.only_root = self.roots[0] if len(self.roots) == 1 else None

    def above(self, spans: Iterable[Span]) -> set[bytes]:
        """The ids of their ancestors."""
        ids: set[bytes] = set()
        for span in spans:
            id = span.parent
            while id not in ids and id in self.spans:
                ids.add(id)
                id = self.spans[id].parent
        return ids

    def inherited(self, top: Callable[[Span], T], step: Callable[[T, Span], T]) -> Callable[[Span], T]:
        """A function that folds `step` down to a span, from `top` of its highest known ancestor.

        Each span is visited once, however many are asked about.
        """
        known: dict[bytes, T] = {}

        def of(span: Span) -> T:
            if span.id in known:
                return known[span.id]
            path, highest = {span.id: span}, span
            while (id := highest.parent) in self.spans and id not in known and id not in path:
                highest = path[id] = self.spans[id]
            value = known[id] if id in known else top(highest)
            while path:
                id, one = path.popitem()
                value = known[id] = step(value, one)
            return value

        return of


def _reconciled(*copies: Span) -> Span:
    """Of two spans with one id, the later. If they state different counts, neither is believed."""
    first, last = sorted(copies, key=lambda span: (span.end, span.work is not None, pack(span)))
    if first.work and last.work and first.work.counts != last.work.counts:
        return replace(last, work=replace(last.work, counts=None, is_partial=True))
    return last


def find_calls(tree: Tree) -> tuple[list[Span], bool]:
    """The calls in the order of their ends, and whether one was left out that may be a call of its own."""
    working = [span for span in tree.working if span.work and not span.work.is_sum]
    wrappers = tree.above(working)
    innermost = [span for span in working if span.id not in wrappers]
    if sums := [one for one in tree.working if one.work and one.work.is_sum and one.id not in wrappers]:
        # An agent's counts stand for its calls only if none of those can have a span.
        outer, overlaps_a_call = tree.above(sums), _overlapping(working)
        innermost += [span for span in sums if span.id not in outer and not overlaps_a_call(span)]
    if any(span.stream_part for span in tree.spans.values()):
        innermost = _one_record_of_streams(tree, innermost)
    innermost.sort(key=lambda span: (span.end, -span.start, span.id))
    if len(innermost) < 2:
        return innermost, False
    return _without_doubles(innermost, tree.inherited(lambda highest: highest.parent, lambda id, _: id))


def not_yet_counted(tree: Tree, calls: list[Span]) -> list[Span]:
    """Those of the calls that certainly are in no other count.

    A span that was counted may have given way to another record of the same work, such as its child.
    """
    counted = {span.id: span for span in tree.working if span.is_counted}
    if not counted:
        return calls
    still_counted = [call for call in calls if call.is_counted]
    explained = tree.above(still_counted) | {call.id for call in still_counted}
    displaced = {id: span for id, span in counted.items() if id not in explained}
    overlaps, counts = _overlapping(displaced.values()), set(map(_in_and_out, displaced.values())) - {None}
    is_below: Callable[[Span], bool] = tree.inherited(
        lambda _: False, lambda above, span: above or span.id in displaced
    )
    return [
        call
        for call in calls
        if not (call.is_counted or overlaps(call) or is_below(call) or _in_and_out(call) in counts)
    ]


def _overlapping(spans: Iterable[Span]) -> Callable[[Span], bool]:
    """A test of whether a span ran at the same time as any of these."""
    periods = sorted((span.start, span.end) for span in spans)
    latest_ends = list(accumulate((end for _, end in periods), max, initial=0))
    return lambda span: latest_ends[bisect_left(periods, (span.end,))] > span.start


def _one_record_of_streams(tree: Tree, spans: list[Span]) -> list[Span]:
    """An SDK's own spans below the starts of streams record the same calls as the ends beside them."""
    start_above: Callable[[Span], Span | None] = tree.inherited(
        lambda _: None, lambda above, span: span if span.stream_part == "start" else above
    )
    calls: list[Span] = []
    by_parent: dict[bytes, tuple[list[Span], list[Span]]] = defaultdict(lambda: ([], []))
    for span in spans:
        if span.stream_part == "end":
            by_parent[span.parent][0].append(span)
        elif (start := start_above(span)) is None:
            calls.append(span)
        elif start.parent:  # the end of a root is in a trace of its own
            by_parent[start.parent][1].append(span)
    for records in by_parent.values():
        calls += max(records, key=lambda some: (sum(bool(_work(one).counts) for one in some), len(some)))
    return calls


def _without_doubles(spans: list[Span], branch_of: Callable[[Span], bytes]) -> tuple[list[Span], bool]:
    """A span's branch is the id of its nearest missing ancestor, and is empty if it has none.

    No span here is above another of its own branch. Between branches, that cannot be seen.
    """
    is_broken = len(set(map(branch_of, spans))) > 1
    calls: list[Span] = []
    by_counts: dict[object, list[Span]] = {}
    doubted: set[bytes] = set()
    for span in _one_for_each_reply(spans):
        counts, branch = _in_and_out(span), branch_of(span)
        alike = by_counts.setdefault(counts, []) if counts else []
        nearby = alike[-_MOST_COMPARED:]
        if any(_is_twin(span, call) for call in nearby if call.end > span.start):
            continue
        if is_broken:
            during = [call for call in calls[-_MOST_COMPARED:] if call.end > span.start]
            rivals = [
                call
                for call in (*nearby, *during)
                if call.id not in doubted and branch_of(call) != branch and not _are_told_apart(span, call)
            ]
            # Of two that may be one, the inner one ended first. It stays, unless it has no counts.
            if len(during) == _MOST_COMPARED or any(_in_and_out(call) or not counts for call in rivals):
                doubted.add(span.id)
                continue
            doubted.update(call.id for call in rivals)
        calls.append(span)
        alike.append(span)
    return [call for call in calls if call.id not in doubted], bool(doubted)


def _one_for_each_reply(spans: list[Span]) -> list[Span]:
    """Two libraries' spans of one reply are one call, even if one has no counts or leaves the cache out.

    A reply that is fetched again repeats its counts too. An id alone proves nothing: some servers reuse it.
    """
    if len({_work(span).response for span in spans}) == len(spans):
        return spans
    replies: set[tuple[int, object]] = set()
    latest: dict[int, Span] = {}
    copies: set[bytes] = set()
    for span in spans:
        if (response := _work(span).response) is None:
            continue
        if counts := _in_and_out(span):
            if (response, counts) in replies and latest[response].end <= span.start:
                copies.add(span.id)
                continue
            replies.add((response, counts))
        kept, other = span, latest.get(response)
        if other and other.end > span.start and _work(other).instrumentation != _work(span).instrumentation:
            copy, kept = sorted((span, other), key=_completeness)
            copies.add(copy.id)
        latest[response] = kept
    return [span for span in spans if span.id not in copies]


def _completeness(span: Span) -> tuple[bool, bool, int]:
    work = _work(span)
    return work.counts is not None, not work.is_partial, sum(one is not None for one in work.counts or ())


def _work(span: Span) -> ModelWork:
    assert span.work is not None
    return span.work


def _in_and_out(span: Span) -> object:
    counts = _work(span).counts
    return counts and counts[1:3]


def _is_twin(*spans: Span) -> bool:
    """Whether two spans that overlap and have equal counts are two libraries' records of one call."""
    one, other = map(_work, spans)
    if one.response is not None and other.response is not None:
        return one.response == other.response
    return one.instrumentation != other.instrumentation


def _are_told_apart(*spans: Span) -> bool:
    """One library gives a reply one id. Two may not: a proxy makes up an id of its own."""
    one, other = map(_work, spans)
    if one.instrumentation != other.instrumentation or one.response is None or other.response is None:
        return False
    return one.response != other.response
