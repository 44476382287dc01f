"""The recorder of a running turn, which may learn of one call twice: from the wire and from its caller."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from turnstream.model.limits import MAX_OBSERVATIONS
from turnstream.providers.agents import Recent
from turnstream.providers.calls import Call, CallReader
from turnstream.recording import matching
from turnstream.recording.matching import Captured, Declared
from turnstream.recording.recorder import Recorder
from turnstream.recording.repeats import SeenCalls, are_distinct
from turnstream.recording.slots import Slot

HOLD = timedelta(seconds=5)

_MOST_CHILDREN = 1000
# What a caller says of several calls at once holds for each of them. The rest describes the last.
_SHARED_FIELDS = ("context_limit_tokens", "context_window_source", "auxiliary", "provider", "price_context")
_UNMATCHED = "an observed call matches no captured one, so it may have been counted already"


class RecentRequests(Recent[str, Captured]):
    """The latest captured requests of all of an Emitter's turns, by their replies' ids."""

    LIMIT = 2000


class LiveRecorder(Recorder):
    """Holds each captured call for a while, so that the caller's report of it can add to it."""

    def __init__(
        self, envelope: Mapping[str, Any], windows: Mapping[str, int], recent: RecentRequests
    ) -> None:
        super().__init__(envelope, windows)
        # Whether a call became known only through its caller, who might not get to report the next.
        self.has_uncaptured_call = False
        self.has_seen_request = self.has_declared_call = False
        # Dicts serve as sets that keep their order.
        self.held: dict[Captured, None] = {}
        self._under_way: dict[Captured, None] = {}
        self._unmatched: dict[Captured, None] = {}
        self._children: dict[LiveRecorder, None] = {}
        self._by_id: dict[str | None, list[Captured]] = {}
        self._captured_elsewhere: dict[Slot, LiveRecorder] = {}
        self._recent = recent
        self._reported = SeenCalls()
        self._latest_was_refused = False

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

    def begin_request(self, request: Captured) -> None:
        if self.ended:
            return
        self.begin(request)
        request.recorder, self.has_seen_request = self, True
        self._under_way[request] = None
        if len(self._unmatched) < MAX_OBSERVATIONS:
            self._unmatched[request] = None
        if request.within:
            request.within.requests.append(request)

    def refuse_request(self, request: Captured) -> None:
        if request in self._under_way:
            request.refused = self._latest_was_refused = True
            self._give_up(request)

    def finish_request(self, request: Captured, call: Call, now: datetime | None, is_reply: bool) -> None:
        if request not in self._under_way:
            return
        del self._under_way[request]
        self._latest_was_refused = False
        if request.within and request.within.first_served() is request:
            request.given = request.within.given | request.given
        request.result, request.finished_at, request.is_reply, request.reader = call, now, is_reply, None
        self._hold(request)
        if request.matched:
            self._send(request)

    def finish_poll(self, call: Call, now: datetime) -> None:
        """For the result of a background call, which a later request fetched."""
        for request in self._namesakes(call.id):
            self.finish_request(request, call, now, is_reply=True)

    def release(self, now: datetime | None = None) -> None:
        """Sends the calls that have been held long enough, or with no time all of them."""
        for request in list(self.held):
            assert request.finished_at
            if now is None or (abs(now - request.finished_at) >= HOLD and not self._is_being_read(request)):
                self._send(request)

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

    def split_off(self, id_suffix: str) -> None:
        super().split_off(id_suffix)
        for request in (*self.held, *self._under_way):
            request.recorder = None
        self.held.clear()
        self._under_way.clear()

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
            requests = _find_by_counts(call, [served]) or served[:1]
        elif not requests:
            if id and self._match_repeat(slot, call, id):
                return True
            if id and id in self._seen.first and self._seen.judge(id, call)[0] != "another":
                return False
            nearby = [one._unmatched_requests() for one in (self, current) if one]
            below = [one for child in self._descendants() for one in child._unmatched_requests()]
            requests = _find_by_counts(call, [*nearby, nearby[0] + below, below])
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
                unmatched = recorder._unmatched_requests()
                if call.usage and not matching.have_same_counts(call, request.as_it_stands()):
                    # An SDK may join several replies under the id of one.
                    return unmatched if matching.is_sum_of(call, unmatched) else [request]
                if call.unseen:
                    earlier = [one for one in unmatched if one.sequence < request.sequence]
                    return [*earlier[-call.unseen :], request]
                return [request]
        request = self._recent.get(id)
        if not (
            request and request.result and call.usage and matching.have_same_counts(call, request.result)
        ):
            return []
        is_below = any(request in child._by_id.get(id, ()) for child in self._descendants())
        return [request] if is_below or not (request.matched or are_distinct(request.result, call)) else []

    def _namesakes(self, id: str | None) -> list[Captured]:
        under_way = [one for one in self._under_way if one.as_it_stands().id == id]
        return self._by_id.get(id, []) + under_way if id else []

    def _unmatched_requests(self) -> list[Captured]:
        """A report on another turn may have matched some."""
        return [request for request in self._unmatched if not request.matched]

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
        """The wire's counts stand. A report adds its own only where capture could read none."""
        call = request.as_it_stands()
        if report and report.usage and call.usage is None:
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

    def _take_from(self, owner: "LiveRecorder", request: Captured) -> None:
        owner._give_up(request)
        self.begin(request)
        request.recorder, self.has_seen_request = self, True
        if request.result:
            self._hold(request)
        else:
            self._under_way[request] = None

    def _give_up(self, request: Captured) -> None:
        self.withdraw(request)
        request.recorder = None
        for requests in (self._under_way, self.held, self._unmatched):
            requests.pop(request, None)

    def _hold(self, request: Captured) -> None:
        assert request.result
        self.held[request] = None
        if (id := request.result.id) and self._count <= MAX_OBSERVATIONS:
            self._by_id.setdefault(id, []).append(request)
            self._recent[id] = request

    def _is_being_read(self, request: Captured) -> bool:
        """An HTTP client reads ahead, so a slow reader of an observed stream gets to its end later."""
        assert request.result
        return not request.matched and any(
            slot.reader
            and not isinstance(slot, Captured)
            and slot.reader.call().id in (None, request.result.id)
            for slot in self._open.values()
        )

    def _send(self, request: Captured) -> None:
        call = request.result
        assert call
        del self.held[request]
        request.recorder = None
        # Each request was served by itself, so one whose id is taken is no repeat.
        id = request.id or call.id
        if id is None or id in self._seen.first:
            id = self._made_up_id(request)
        self._remember(request, call, id)
        self._note_last(request, call, request.is_reply)
        self._fill(request, call, id, request.finished_at)


def _find_by_counts(call: Call, groups: Sequence[list[Captured]]) -> list[Captured]:
    """In the first group that has them: one request with the call's counts, or all, if they add up to it."""
    for requests in groups:
        if request := matching.by_counts(call, requests):
            return [request]
        if matching.is_sum_of(call, requests):
            return [one for one in requests if one.as_it_stands().usage]
    return []
