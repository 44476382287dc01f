"""The recorder of a running turn, which may learn of one call twice: from the wire and from its caller."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from turnstream.providers.calls import Call, CallReader
from turnstream.recording import matching
from turnstream.recording.matching import Captured, Declared
from turnstream.recording.repeats import SeenCalls, are_distinct
from turnstream.recording.requests import RecentRequests, RequestRecorder
from turnstream.recording.slots import Slot

_MOST_CHILDREN = 1000
# What a caller says of several calls at once holds for each of them. The rest describes the last.
_SHARED_FIELDS = ("context_limit_tokens", "context_window_source", "auxiliary", "provider", "price_context")
_UNMATCHED = "an observed call matches no captured one, so it may have been counted already"


class LiveRecorder(RequestRecorder):
    """Counts a call once, whether it was captured, declared, observed, or all three."""

    def __init__(
        self, envelope: Mapping[str, Any], windows: Mapping[str, int], recent: RecentRequests
    ) -> None:
        super().__init__(envelope, windows, recent)
        # Whether a call became known only through its caller, who might not get to report the next.
        self.has_uncaptured_call = False
        self.has_declared_call = False
        self._children: dict[LiveRecorder, None] = {}
        self._captured_elsewhere: dict[Slot, LiveRecorder] = {}
        self._reported = SeenCalls()

    def add_child(self, child: "LiveRecorder") -> None:
        """A framework's total for a run may take in the calls of a subagent's turn."""
        if len(self._children) >= _MOST_CHILDREN:
            del self._children[next(iter(self._children))]
        self._children[child] = None

    def begin_stream(self, slot: Slot, current: "LiveRecorder | None") -> None:
        """For a stream that the caller observes. `current` is the turn that captures it, if another."""
        if not slot.sequence:
            self.begin(slot)
        if current and not self.ended:
            self._captured_elsewhere[slot] = current

    def begin_declared(self, declared: Declared) -> None:
        self.has_declared_call = True
        self.begin(declared)

    def observe(
        self,
        slot: Slot,
        call: Call,
        current: "LiveRecorder | None" = None,
        is_reply: bool = True,
        polled: CallReader | None = None,
    ) -> None:
        """The caller's report of a call. `current` is the turn that captures here, if that is another."""
        if not slot.sequence:
            self.begin(slot)
        may_be_captured = self.has_seen_request or current or self._children or call.id in self._recent
        if may_be_captured and (not self.is_open(slot) or self._match(slot, call, current, is_reply, polled)):
            return
        if type(slot) is Slot and not call.refused:
            self.has_uncaptured_call = True
        if polled:
            self.finish_reading(slot, polled)
        else:
            self.finish(slot, call, None, is_reply)

    def observe_part(self, slot: Slot, call: Call, current: "LiveRecorder | None", otherwise: str) -> None:
        """For a stream that goes on to another call. Only capture can tell that it really does."""
        if not (call.id and self._match(slot, call, current, True, None)):
            self.has_uncaptured_call = True
            self.lose(slot, otherwise)

    def leave(self, declared: Declared, error: Call | None) -> None:
        """The block of a declared call is over. If nothing has filled it yet, the turn's end will."""
        if declared.reader:
            return
        if declared.requests:
            self.withdraw(declared)
        elif error:
            self.finish(declared, error, is_reply=False)

    def settle(self, now: datetime) -> None:
        """Before the end: takes each request, stream and declared call as it stands."""
        for request in list(self._under_way):
            self.finish_request(request, request.as_it_stands(), now, is_reply=False)
        for slot in list(self._open.values()):
            if slot.reader:
                self.observe(slot, slot.reader.call(), self._captured_elsewhere.get(slot), is_reply=False)
            elif isinstance(slot, Declared):
                self.leave(slot, None)
        self._captured_elsewhere.clear()
        self.release()

    def _match(
        self,
        slot: Slot,
        call: Call,
        current: "LiveRecorder | None",
        is_reply: bool,
        polled: CallReader | None,
    ) -> bool:
        """Whether the report was dealt with as being of captured calls."""
        if call.refused:
            return False
        id = slot.id or call.id
        if slot.id and slot.id in self._reported.first:
            return self._match_repeat(slot, call, slot.id)
        if slot.id and slot.id in self._seen.first and slot.id != call.id and slot.id not in self._by_id:
            return False
        requests = self._find_by_id(call.id or slot.id, call, current)
        if not requests and isinstance(slot, Declared):
            served = [one for one in slot.requests if not one.refused]
            if not served and (call.usage or not slot.requests):
                return False
            requests = _find_by_counts(call, [served])
            if not requests and served:
                requests = served[:1]
                if matching.is_another_reply(call, served[0]):
                    self.doubt(_UNMATCHED)
        elif not requests:
            if id and self._match_repeat(slot, call, id):
                return True
            if id and id in self._seen.first and self._seen.judge(id, call)[0] != "another":
                return False
            nearby = [one._unmatched_requests() for one in (self, current) if one]
            each_child = [child._unmatched_here_and_below() for child in self._children]
            below = [one for some in each_child for one in some]
            requests = _find_by_counts(call, [*nearby, nearby[0] + below, below, *each_child])
            if not requests and not self._was_refused(call, is_reply):
                if not any(matching.could_be(call, one) for some in nearby for one in some):
                    return False
                self.doubt(_UNMATCHED)
        self.withdraw(slot)
        if requests:
            self._merge(slot, call, requests, is_reply, polled is not None)
        return True

    def _match_repeat(self, slot: Slot, call: Call, id: str) -> bool:
        """For an id of the caller's or of a framework's, under which captured calls were reported."""
        if id not in self._reported.first:
            return False
        verdict, _ = self._reported.judge(id, call)
        if verdict == "another" and not slot.id:
            return False
        if verdict != "same":
            self._conflict("a call")
            self.doubt()
        self.withdraw(slot)
        return True

    def _was_refused(self, call: Call, is_reply: bool) -> bool:
        """A framework's own exception may not show that the request behind it was refused."""
        is_error = call.usage is None and call.id is None and not is_reply
        return is_error and self._latest_was_refused and not self._under_way

    def _find_by_id(self, id: str | None, call: Call, current: "LiveRecorder | None") -> list[Captured]:
        if id is None:
            return []
        for recorder in (self, current) if current else (self,):
            if request := matching.by_id(call, recorder._namesakes(id)):
                if call.usage and not matching.have_same_counts(call, request.as_it_stands()):
                    # An SDK may join several replies under the id of one.
                    unmatched = recorder._unmatched_requests()
                    return unmatched if matching.is_sum_of(call, unmatched) else [request]
                if call.unseen:
                    earlier = [
                        one for one in recorder._unmatched_requests() if one.sequence < request.sequence
                    ]
                    return [*earlier[-call.unseen :], request]
                return [request]
        request = self._recent.get(id)
        if not (
            request and request.result and call.usage and matching.have_same_counts(call, request.result)
        ):
            return []
        is_below = any(request in child._by_id.get(id, ()) for child in self._descendants())
        return [request] if is_below or not (request.matched or are_distinct(request.result, call)) else []

    def _unmatched_here_and_below(self) -> list[Captured]:
        return [one for turn in (self, *self._descendants()) for one in turn._unmatched_requests()]

    def _descendants(self) -> Iterator["LiveRecorder"]:
        found = list(self._children)
        for child in found:
            found += child._children
            yield child

    def _merge(self, slot: Slot, call: Call, requests: list[Captured], is_reply: bool, polled: bool) -> None:
        """Adds what the caller knows to those that are still held, and sends them as this turn's."""
        if (id := slot.id or call.id) and id not in self._by_id and not polled:
            self._reported.add(id, call, id)
        is_one = len(requests) == 1 or call.unseen > 0
        shared = {field: slot.given[field] for field in _SHARED_FIELDS if field in slot.given}
        last = {field: value for field, value in slot.given.items() if is_one or field != "model"}
        below = set(self._descendants()) if not is_one else set()
        for request in requests:
            owner, request.matched = request.recorder, True
            self._unmatched.pop(request, None)
            if owner is None or owner.ended or owner in below or (self.ended and owner is not self):
                continue
            request.given |= last if request is requests[-1] else shared
            if request is requests[-1] and is_one:
                request.id = request.id or slot.id
            if owner is not self:
                self._take_from(owner, request)
            if not polled:
                self._complete(request, call if request is requests[-1] and is_one else None, is_reply)

    def _complete(self, request: Captured, report: Call | None, is_reply: bool) -> None:
        """The wire's counts stand. Where it had none, a framework's may well be an estimate."""
        call = request.as_it_stands()
        is_vouched_for = request.result is None or (request.within and call.failure_cause is None)
        if report and report.usage and call.usage is None and is_vouched_for:
            call = replace(report, unseen=0, id=call.id or report.id)
        elif (
            report and report.failure_cause and call.failure_cause in (None, "incomplete") and not call.usage
        ):
            call = replace(call, failure_cause=report.failure_cause)
        if request in self.held:
            request.result, request.is_reply = call, is_reply if report else request.is_reply
            self._send(request)
        elif report:
            self.finish_request(request, call, None, is_reply)


def _find_by_counts(call: Call, groups: Sequence[list[Captured]]) -> list[Captured]:
    """In the first group that has them: one request with the call's counts, or all, if they add up to it."""
    for requests in groups:
        if request := matching.by_counts(call, requests):
            return [request]
        if matching.is_sum_of(call, requests):
            return [one for one in requests if one.as_it_stands().usage]
    return []
