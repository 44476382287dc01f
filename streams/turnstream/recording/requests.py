"""A turn's captured requests: under way, then held for a few seconds, then sent."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from turnstream.model.limits import MAX_OBSERVATIONS
from turnstream.providers.agents import Recent
from turnstream.providers.calls import Call
from turnstream.recording.matching import Captured
from turnstream.recording.recorder import Recorder

HOLD = timedelta(seconds=5)


class RecentRequests(Recent[str, Captured]):
    """The latest captured requests of all of an Emitter's turns, by their replies' ids."""

    LIMIT = 2000


class RequestRecorder(Recorder):
    """Holds each captured call for a while, so that the caller's report of it can add to it."""

    def __init__(
        self, envelope: Mapping[str, Any], windows: Mapping[str, int], recent: RecentRequests
    ) -> None:
        super().__init__(envelope, windows)
        self.has_seen_request = False
        # Dicts serve as sets that keep their order.
        self.held: dict[Captured, None] = {}
        self._under_way: dict[Captured, None] = {}
        self._unmatched: dict[Captured, None] = {}
        self._by_id: dict[str | None, list[Captured]] = {}
        self._recent = recent
        self._latest_was_refused = False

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

    def has_held_long(self, now: datetime) -> bool:
        since = next((request.finished_at for request in self.held), None)
        return since is not None and abs(now - since) >= HOLD

    def release(self, now: datetime | None = None) -> None:
        """Sends the calls that have been held long enough, or with no time all of them."""
        for request in list(self.held):
            assert request.finished_at
            if now is None or (abs(now - request.finished_at) >= HOLD and not self._is_being_read(request)):
                self._send(request)

    def split_off(self, id_suffix: str) -> None:
        super().split_off(id_suffix)
        for request in (*self.held, *self._under_way):
            request.recorder = None
        self.held.clear()
        self._under_way.clear()

    def _namesakes(self, id: str | None) -> list[Captured]:
        under_way = [one for one in self._under_way if one.as_it_stands().id == id]
        return self._by_id.get(id, []) + under_way if id else []

    def _unmatched_requests(self) -> list[Captured]:
        """A report on another turn may have matched some."""
        return [request for request in self._unmatched if not request.matched]

    def _take_from(self, owner: "RequestRecorder", request: Captured) -> None:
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
