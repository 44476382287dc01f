"""A running turn may learn of one call twice: from the wire, and from its caller. This counts it once."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from turnstream.model.events import Observation, Outcome
from turnstream.providers.calls import Call, CallReader
from turnstream.recording import matching
from turnstream.recording.recorder import Recorder
from turnstream.recording.repeats import SeenCalls, are_distinct
from turnstream.recording.requests import Captured, Declared, RecentRequests, Requests
from turnstream.recording.slots import Slot
from turnstream.recording.unread import UnreadCalls

_MOST_CHILDREN = 1000
# What a caller says of several calls at once holds for each of them. The rest describes the last.
_SHARED_FIELDS = ("context_limit_tokens", "context_window_source", "auxiliary", "provider", "price_context")
_PRICE_FIELDS = ("price_context", "billed_units", "cache_write_1h_input_tokens", "stated_cost_nano_usd")
_UNMATCHED = "an observed call matches no captured one, so it may have been counted already"
_PRICED_LATE = "a call's price was described after the call had been sent; give it to `turn.call` instead"
_SENT_ELSEWHERE = "an observed call had already been sent as a late call of another turn"


class CallerReport(NamedTuple):
    """What a caller says of a call. Unless `is_reply`, it broke the call off or caught its error."""

    slot: Slot
    call: Call
    is_reply: bool = True
    # The reader of a background call that is not done yet.
    polled: CallReader | None = None


class Matcher:
    """Gives the recorder the callers' reports that are new, and adds the others to captured `requests`.

    A parameter `capturing` is the turn that captures calls where the report is made, if that is another.
    """

    def __init__(self, recorder: Recorder, recent: RecentRequests) -> None:
        self.recorder = recorder
        self.requests = Requests(recorder, recent)
        self.unread = UnreadCalls()
        # Whether a call became known only through its caller, who might not get to report the next.
        self.has_uncaptured_call = False
        self.has_declared_call = False
        # Capture follows an agent SDK here, and sends the bounds on its calls.
        self.follows_agent = False
        self._children: dict[Matcher, None] = {}
        self._captured_elsewhere: dict[Slot, Matcher] = {}
        self._reported = SeenCalls()
        # Reports that match nothing, each with the requests that it may be about all the same.
        self._undecided: list[tuple[CallerReport, list[Captured]]] = []
        self._has_late_details = False

    def add_child(self, child: "Matcher") -> None:
        """A framework's total for a run may take in the calls of a subagent's turn."""
        if len(self._children) >= _MOST_CHILDREN:
            del self._children[next(iter(self._children))]
        self._children[child] = None

    def begin_stream(self, slot: Slot, capturing: "Matcher | None") -> None:
        """For a stream that the caller observes."""
        if not slot.sequence:
            self.recorder.begin(slot)
        if capturing and not self.recorder.ended:
            self._captured_elsewhere[slot] = capturing

    def begin_declared(self, declared: Declared) -> None:
        self.has_declared_call = True
        self.recorder.begin(declared)

    def observe(self, report: CallerReport, capturing: "Matcher | None" = None) -> None:
        slot, recorder, requests = report.slot, self.recorder, self.requests
        if not slot.sequence:
            recorder.begin(slot)
        if not (requests.has_any or capturing or self._children or report.call.id in requests.recent):
            self._record(report)
        elif recorder.is_open(slot):
            if not self._match(report, capturing):
                self._record(report)
            if self._undecided:
                self._decide(is_final=recorder.ended)

    def observe_part(self, report: CallerReport, capturing: "Matcher | None", otherwise: str) -> None:
        """For a stream that goes on to another call. Only capture can tell that it really does."""
        if not (report.call.id and self._match(report, capturing)):
            self.has_uncaptured_call = True
            self.recorder.lose(report.slot, otherwise)

    def observe_agent(self, figure: Observation) -> None:
        """For an agent SDK's figure that the caller passed on."""
        if figure.scope == "provider_snapshot":
            self.unread.explain_one()
        elif self.follows_agent:
            return
        self.recorder.snapshot(figure)

    def add_bound(self, bound: Observation) -> None:
        """On the calls of an agent SDK that capture follows."""
        self.recorder.doubt()
        self.recorder.snapshot(bound, is_new=True)

    def leave(self, declared: Declared, error: Call | None) -> None:
        """The block of a declared call is over. If nothing has filled it yet, the turn's end will."""
        if declared.reader:
            return
        if declared.requests:
            self.recorder.withdraw(declared)
        elif error:
            self.recorder.finish(declared, error, is_reply=False)

    def settle(self, now: datetime) -> None:
        """Before the end: takes each request, stream and declared call as it stands."""
        self.requests.cut_off(now)
        for slot in self.recorder.open_slots():
            if slot.reader:
                self.observe(
                    CallerReport(slot, slot.reader.call(), False), self._captured_elsewhere.get(slot)
                )
            elif isinstance(slot, Declared):
                self.leave(slot, None)
        self._captured_elsewhere.clear()
        if self._undecided:
            self._decide(is_final=True)
        self.requests.release()

    def end(self, outcome: Outcome | None) -> None:
        self.recorder.end(outcome, last=self.requests.last_call() if self._has_late_details else None)

    def _record(self, report: CallerReport) -> None:
        """As a call that capture has not read."""
        slot, call, is_reply, polled = report
        recorder = self.recorder
        if type(slot) is Slot and not call.refused:
            self.has_uncaptured_call = True
            if self.follows_agent:  # it may be the caller's sum of the agent's calls, which have their bounds
                recorder.withdraw(slot)
                return
        counted = recorder.count
        if polled:
            recorder.finish_reading(slot, polled)
        else:
            recorder.finish(slot, call, None, is_reply)
        if self.unread.count and type(slot) is Slot:
            # A refusal that capture has seen is that request's, and no unread one's.
            is_new = not self.requests.was_last_refused() if call.refused else recorder.count >= counted
            if is_new:
                self.unread.explain_one(call.model or slot.given.get("model"))

    def _decide(self, is_final: bool) -> None:
        """A report is of a new call once every request that it could be about has had a report of its own."""
        undecided, self._undecided = self._undecided, []
        for report, requests in undecided:
            if all(one.matched or one.refused for one in requests):
                self._record(report)
            elif is_final:
                self.recorder.doubt(_UNMATCHED)
                self.recorder.withdraw(report.slot)
            else:
                self._undecided.append((report, requests))

    def _match(self, report: CallerReport, capturing: "Matcher | None") -> bool:
        """Whether the report was dealt with as being, or perhaps being, of captured calls."""
        slot, call, recorder = report.slot, report.call, self.recorder
        if call.refused:
            return False
        id, seen = slot.id or call.id, recorder.seen
        if slot.id and slot.id in self._reported.first:
            return self._match_repeat(slot, call, slot.id)
        if slot.id and slot.id in seen.first and slot.id != call.id and slot.id not in self.requests.by_id:
            return False
        requests = self._find_by_id(call.id or slot.id, call, capturing)
        if not requests and isinstance(slot, Declared):
            served = [one for one in slot.requests if not one.refused]
            if not served and (call.usage or not slot.requests):
                return False
            requests = matching.in_first_group(call, [served])
            if not requests and served:
                requests = served[:1]
                if matching.is_another_reply(call, served[0]):
                    recorder.doubt(_UNMATCHED)
        elif not requests:
            if id and self._match_repeat(slot, call, id):
                return True
            if id and id in seen.first and seen.judge(id, call)[0] != "another":
                return False
            nearby = [self.requests.unmatched(), *([capturing._up_for_report()] if capturing else ())]
            each_child = [child._unmatched_here_and_below() for child in self._children]
            below = [one for some in each_child for one in some]
            requests = matching.in_first_group(call, [*nearby, nearby[0] + below, below, *each_child])
            if not requests and not self._was_refused(report):
                if possible := [one for some in nearby for one in some if matching.could_be(call, one)]:
                    slot.reader = None
                    self._undecided.append((report, possible))
                return bool(possible)
        recorder.withdraw(slot)
        if requests:
            self._merge(report, requests)
        return True

    def _match_repeat(self, slot: Slot, call: Call, id: str) -> bool:
        """For an id of the caller's or of a framework's, under which captured calls were reported."""
        if id not in self._reported.first:
            return False
        verdict, _ = self._reported.judge(id, call)
        if verdict == "another" and not slot.id:
            return False
        if verdict != "same":
            self.recorder.conflict("a call")
            self.recorder.doubt()
        self.recorder.withdraw(slot)
        return True

    def _was_refused(self, report: CallerReport) -> bool:
        """A framework's own exception may not show that the request behind it was refused."""
        is_error = report.call.usage is None and report.call.id is None and not report.is_reply
        return is_error and self.requests.was_last_refused()

    def _find_by_id(self, id: str | None, call: Call, capturing: "Matcher | None") -> list[Captured]:
        if id is None:
            return []
        for requests in (self.requests, capturing.requests) if capturing else (self.requests,):
            if request := matching.by_id(call, requests.namesakes(id)):
                if call.usage and not matching.have_same_counts(call, request.as_it_stands()):
                    # An SDK may join several replies under the id of one.
                    unmatched = requests.unmatched()
                    return unmatched if matching.is_sum_of(call, unmatched) else [request]
                if call.unseen:
                    earlier = [one for one in requests.unmatched() if one.sequence < request.sequence]
                    return [*earlier[-call.unseen :], request]
                return [request]
        request = self.requests.recent.get(id)
        if not (
            request and request.result and call.usage and matching.have_same_counts(call, request.result)
        ):
            return []
        is_below = any(request in child.requests.by_id.get(id, ()) for child in self._descendants())
        return [request] if is_below or not (request.matched or are_distinct(request.result, call)) else []

    def _up_for_report(self) -> list[Captured]:
        """For a report on another turn. What this one counted before it ended is its own for good."""
        unmatched = self.requests.unmatched()
        return [one for one in unmatched if one.owner or one.is_late] if self.recorder.ended else unmatched

    def _unmatched_here_and_below(self) -> list[Captured]:
        return [one for turn in (self, *self._descendants()) for one in turn.requests.unmatched()]

    def _descendants(self) -> Iterator["Matcher"]:
        found = list(self._children)
        for child in found:
            found += child._children
            yield child

    def _merge(self, report: CallerReport, requests: list[Captured]) -> None:
        """Adds what the caller knows to those that are still held, and sends them as this turn's."""
        slot, call, is_reply, polled = report
        own = self.requests
        if (id := slot.id or call.id) and id not in own.by_id and not polled:
            self._reported.add(id, call, id)
        is_one = len(requests) == 1 or call.unseen > 0
        shared = {field: slot.given[field] for field in _SHARED_FIELDS if field in slot.given}
        last = {field: value for field, value in slot.given.items() if is_one or field != "model"}
        below = {child.requests for child in self._descendants()} if not is_one else ()
        for request in requests:
            owner, is_last, was_matched = request.owner, request is requests[-1], request.matched
            own.note_match(request)
            if owner is None:
                if not was_matched:
                    self._add_to_sent(request, last if is_last else shared)
                continue
            if owner in below or (self.recorder.ended and owner is not own):
                continue
            request.given |= last if is_last else shared
            if is_last and is_one:
                request.id = request.id or slot.id
            if owner is not own:
                own.take_over(request)
            for twin in request.twins:
                if twin is not request and twin.owner and not twin.matched:
                    twin.owner.give_up(twin)
            if not polled:
                self._complete(request, call if is_last and is_one else None, is_reply)

    def _add_to_sent(self, request: Captured, given: dict[str, object]) -> None:
        """An observation cannot change, but the outcome can still describe the turn's last call."""
        if self.recorder.ended:
            return
        if request.is_late:
            self.recorder.doubt(_SENT_ELSEWHERE)
        elif any(field in given for field in _PRICE_FIELDS):
            self.recorder.doubt(_PRICED_LATE)
        if given:
            request.given |= given
            self._has_late_details = True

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
        if request in self.requests.held:
            request.result, request.is_reply = call, is_reply if report else request.is_reply
            self.requests.send(request)
        elif report:
            self.requests.finish(request, call, None, is_reply)
