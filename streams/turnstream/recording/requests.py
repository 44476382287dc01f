"""A turn's captured requests: under way, then held for a few seconds, then sent."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from turnstream.model.limits import MAX_OBSERVATIONS
from turnstream.providers.agents import Recent
from turnstream.providers.calls import Call
from turnstream.recording.recorder import Recorder
from turnstream.recording.slots import Slot

HOLD = timedelta(seconds=5)


class Declared(Slot):
    """A call that the caller announced. The first request that is served within it is that call."""

    requests: list["Captured"] = []  # noqa: RUF012 - a Struct copies it
    is_taken: bool = False

    def take(self, report: Slot, is_open: bool) -> Slot:
        """The slot for a report of this call: this one, unless an earlier report or request has it."""
        if self.is_taken:
            return report
        self.is_taken = True
        slot = self if is_open else report
        slot.given, slot.id = self.given | report.given, report.id or self.id
        return slot

    def first_served(self) -> "Captured | None":
        return next((request for request in self.requests if not request.refused), None)


class Captured(Slot):
    """A request that capture saw. It is under way, then held with its `result`, then sent."""

    # Whose count it is in, until it has been sent.
    owner: "Requests | None" = None
    within: Declared | None = None
    result: Call | None = None
    finished_at: datetime | None = None
    is_reply: bool = False
    refused: bool = False
    # The caller has reported it too.
    matched: bool = False
    # It was sent when its turn had ended.
    is_late: bool = False
    # The same request, as the turns of other Emitters have it.
    twins: Sequence["Captured"] = ()

    def as_it_stands(self) -> Call:
        return self.result or (self.reader.call() if self.reader else Call(failure_cause="incomplete"))


class RecentRequests(Recent[str, Captured]):
    """The latest captured requests of all of an Emitter's turns, by their replies' ids."""

    LIMIT = 2000


class Requests:
    """Holds each captured call for a while before it is recorded, so that a report of it can add to it."""

    def __init__(self, recorder: Recorder, recent: RecentRequests) -> None:
        self.recorder = recorder
        self.recent = recent
        self.has_any = self.has_match = False
        # Dicts serve as sets that keep their order.
        self.held: dict[Captured, None] = {}
        self.by_id: dict[str | None, list[Captured]] = {}
        self._under_way: dict[Captured, None] = {}
        self._unmatched: dict[Captured, None] = {}
        self._sent: list[Captured] = []
        self._cut_off: dict[Captured, Call] = {}
        self._latest_was_refused = False

    def begin(self, request: Captured) -> None:
        self.recorder.begin(request)
        request.owner, self.has_any = self, True
        self._under_way[request] = None
        if len(self._unmatched) < MAX_OBSERVATIONS:
            self._unmatched[request] = None
        if request.within:
            request.within.requests.append(request)

    def refuse(self, request: Captured) -> None:
        if request in self._under_way:
            request.refused = self._latest_was_refused = True
            self.give_up(request)

    def finish(self, request: Captured, call: Call, now: datetime | None, is_reply: bool) -> None:
        if request not in self._under_way:
            if sent := self._cut_off.pop(request, None):
                request.result = call
                self.recorder.finish_rest(request, sent, call, now)
            return
        del self._under_way[request]
        self._latest_was_refused = False
        if request.within and request.within.first_served() is request:
            request.given = request.within.given | request.given
        request.result, request.finished_at, request.is_reply, request.reader = call, now, is_reply, None
        self._hold(request)
        if request.matched:
            self.send(request)

    def finish_poll(self, call: Call, now: datetime) -> None:
        """For the result of a background call, which a later request fetched."""
        for request in self.namesakes(call.id):
            self.finish(request, call, now, is_reply=True)

    def cut_off(self, now: datetime) -> None:
        """Takes those under way as they stand. What they go on to use is sent when they finish."""
        for request in list(self._under_way):
            self.finish(request, call := request.as_it_stands(), now, is_reply=False)
            self._cut_off[request] = call

    def has_held_long(self, now: datetime) -> bool:
        since = next((request.finished_at for request in self.held), None)
        return since is not None and abs(now - since) >= HOLD

    def release(self, now: datetime | None = None) -> None:
        """Sends the calls that have been held long enough, or with no time all of them."""
        for request in list(self.held):
            assert request.finished_at
            if now is None or (abs(now - request.finished_at) >= HOLD and not self._is_being_read(request)):
                self.send(request)

    def send(self, request: Captured) -> None:
        assert request.result
        del self.held[request]
        request.owner, request.is_late = None, self.recorder.ended
        if len(self._sent) < MAX_OBSERVATIONS:
            self._sent.append(request)
        self.recorder.finish_served(request, request.result, request.finished_at, request.is_reply)

    def last_call(self) -> tuple[Slot, Call] | None:
        """The turn's last main call, if it was captured."""
        if all(one.sequence != self.recorder.last_sequence for one in self._sent):
            return None
        main = (one for one in self._sent if "auxiliary" not in one.given)
        last = max(main, key=lambda one: one.sequence, default=None)
        return (last, last.as_it_stands()) if last else None

    def namesakes(self, id: str | None) -> list[Captured]:
        under_way = [one for one in self._under_way if one.as_it_stands().id == id]
        return self.by_id.get(id, []) + under_way if id else []

    def unmatched(self) -> list[Captured]:
        """Those that no report, on this turn or another, has been about."""
        return [request for request in self._unmatched if not request.matched]

    def note_match(self, request: Captured) -> None:
        request.matched = self.has_match = True
        self._unmatched.pop(request, None)

    def was_last_refused(self) -> bool:
        return self._latest_was_refused and not self._under_way

    def take_over(self, request: Captured) -> None:
        """From the turn that has it now."""
        assert request.owner
        request.owner.give_up(request)
        self.recorder.begin(request)
        request.owner, self.has_any = self, True
        if request.result:
            self._hold(request)
        else:
            self._under_way[request] = None

    def give_up(self, request: Captured) -> None:
        self.recorder.withdraw(request)
        request.owner = None
        for requests in (self._under_way, self.held, self._unmatched):
            requests.pop(request, None)
        if request.result and request in (namesakes := self.by_id.get(id := request.result.id, [])):
            namesakes.remove(request)
            self.recent.pop(id or "", None)

    def split_off(self) -> None:
        """For the copy in a forked child. What is under way or held is the parent's to send."""
        for request in (*self.held, *self._under_way):
            request.owner = None
        self.held.clear()
        self._under_way.clear()
        self._cut_off.clear()

    def _hold(self, request: Captured) -> None:
        assert request.result
        self.held[request] = None
        if (id := request.result.id) and self.recorder.count <= MAX_OBSERVATIONS:
            self.by_id.setdefault(id, []).append(request)
            self.recent[id] = request

    def _is_being_read(self, request: Captured) -> bool:
        """An HTTP client reads ahead, so a slow reader of an observed stream gets to its end later."""
        assert request.result
        return not request.matched and any(
            slot.reader
            and not isinstance(slot, Captured)
            and slot.reader.call().id in (None, request.result.id)
            for slot in self.recorder.open_slots()
        )
