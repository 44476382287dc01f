"""Which captured requests a caller's report is about, by its id or its counts."""

from collections.abc import Iterable, Sequence

from turnstream.model.events import ModelUsage
from turnstream.providers.calls import Call
from turnstream.recording.requests import Captured


def by_id(call: Call, namesakes: Sequence[Captured]) -> Captured | None:
    """Among the requests whose replies have the call's id, of which some servers have only one."""
    latest = namesakes[-1] if namesakes else None
    if latest and not latest.matched and have_same_counts(call, latest.as_it_stands()):
        return latest  # the usual case, without a search
    alike = [one for one in namesakes if have_same_counts(call, one.as_it_stands())]
    # A background call is reported at each poll, and stays under way until the last.
    unmatched = [one for one in alike or namesakes if not (one.matched and one.result)]
    if alike:
        return (unmatched or alike)[-1]
    # A framework may restate or estimate the counts, and a stream may have been read only in part.
    if call.usage is not None and len(namesakes) > 1:
        unmatched = [one for one in unmatched if one.as_it_stands().usage is None]
    return unmatched[-1] if unmatched else None


def in_first_group(call: Call, groups: Sequence[list[Captured]]) -> list[Captured]:
    """In the first group that has them: one request with the call's counts, or all, if they add up to it."""
    for requests in groups:
        if request := by_counts(call, requests):
            return [request]
        if is_sum_of(call, requests):
            return [one for one in requests if one.as_it_stands().usage]
    return []


def by_counts(call: Call, unmatched: Sequence[Captured]) -> Captured | None:
    """The latest request with the call's input and output. For a call without usage, a failure."""
    if call.usage is None:
        alike = [one for one in unmatched if _has_no_usage(one)]
    else:
        alike = [one for one in unmatched if have_same_counts(call, one.as_it_stands())]
    same_model = [one for one in alike if call.model and one.as_it_stands().model == call.model]
    return (same_model or alike)[-1] if alike else None


def is_sum_of(call: Call, requests: Iterable[Captured]) -> bool:
    """Whether the call is a framework's total for these. It cannot have counted those without usage."""
    results = [one.as_it_stands() for one in requests]
    own = [one.usage for one in results if one.usage]
    passes = [side.usage for one in results for side in one.passes if side.usage]
    return bool(own) and (_adds_up(call.usage, own) or _adds_up(call.usage, own + passes))


def could_be(call: Call, request: Captured) -> bool:
    """Whether a call that matches nothing might be this request all the same."""
    if request.result or call.usage is None:
        return True
    so_far = request.as_it_stands()  # counts cannot have come from a reply that has not begun
    return bool(so_far.id or so_far.model or so_far.usage or so_far.usage_at_least)


def is_another_reply(call: Call, request: Captured) -> bool:
    """Whether both have an id and counts of their own. An estimate has no id."""
    served = request.as_it_stands()
    return bool(call.usage and served.usage and call.id and call.id != served.id)


def have_same_counts(call: Call, other: Call) -> bool:
    if call.usage is None or other.usage is None:
        return call.usage is other.usage
    return _adds_up(call.usage, [other.usage])


def _has_no_usage(request: Captured) -> bool:
    if request.result:
        return request.result.usage is None
    # An SDK raises at a stream's error event, and may close the response only later.
    return request.reader is not None and request.reader.closed and request.reader.call().usage is None


def _adds_up(stated: ModelUsage | None, parts: list[ModelUsage]) -> bool:
    """Frameworks differ in whether their input includes the cache, so either way will do."""
    if stated is None or stated.input_tokens is None:
        return False
    if (stated.output_tokens or 0) != sum(part.output_tokens or 0 for part in parts):
        return False
    with_cache, without_cache = map(sum, zip(*map(_inputs, parts), strict=True))
    return stated.input_tokens in (with_cache, without_cache) or _inputs(stated)[0] == with_cache


def _inputs(usage: ModelUsage) -> tuple[int, int]:
    """With the cache, and without."""
    input = usage.input_tokens or 0
    cache = (usage.cache_read_input_tokens or 0) + (usage.cache_write_input_tokens or 0)
    return (input, input - cache) if usage.input_includes_cache else (input + cache, input)
