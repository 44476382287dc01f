"""Whom the consumer of a queue works for: the turn that put in the item that it took last.

Queues also lend connections, carry results and gather batches, and no call may enter the wrong turn. So
where a call could be for several turns it counts for none of them, and none of them has a total.
"""

import time
from collections import deque
from threading import Thread
from typing import Any
from weakref import WeakSet, ref

from turnstream.client.turns import current
from turnstream.client.turns.current import Binding
from turnstream.client.turns.writer import TurnWriter

# The turns that an item is for, each with its block. None stands for work outside any turn.
Claims = dict[TurnWriter | None, Binding | None]

_UNCLEAR = (
    "a call was made for items of a queue that may be several turns'; "
    "send the turn with each item, and make its call within `with turn.attach()`"
)
# Items that are taken further apart than this are in no batch.
_BATCH_SECONDS = 1.0
_MOST_CLAIMS = 1000
_MOST_MARKS = 1_000_000
_NO_WORK = ("NoneType", "LogRecord")


class Errand(Binding):
    """A consumer's time from asking for an item until it asks for the next."""

    is_borrowed = True

    def __init__(self, queue: "QueueWatch", head: Binding | None) -> None:
        super().__init__()
        self.queue, self.runner = queue, ref(current.runner())
        self.has_item = self.is_used = self.is_acknowledged = False
        self.item_id = 0
        # Until the item comes, the consumer goes on as it was.
        self.previous = previous = (
            head if isinstance(head, Errand) and head.runner() is self.runner() else None
        )
        self.base: Binding | None = previous.base if previous else head
        self.outer = previous.outer if previous else head
        self.claims: Claims = previous.claims if previous else {}
        self.is_certain: bool = previous.is_certain if previous else False
        self.taken_at: float = previous.taken_at if previous else 0
        if previous:
            self.is_used, self.is_acknowledged = previous.is_used, previous.is_acknowledged
            previous.previous = None
            previous.finish()

    def finish(self) -> None:
        self._is_over = True

    def take(self, item: object, claims: Claims, is_certain: bool) -> None:
        """Items that were taken since the last call may be served by the next one too."""
        now, own = time.monotonic(), self._own_turn()
        batch = {} if self.is_used else self.claims
        is_apart = self.is_acknowledged or now - self.taken_at > _BATCH_SECONDS
        while batch and (is_apart or len(batch) > _MOST_CLAIMS):
            if (first := next(iter(batch))) and not first.recorder.ended:
                break
            del batch[first]
        batch.update(claims)
        if own and own not in claims and (None in claims or not is_certain):
            batch[own] = self.base
        self.claims, self.is_certain, self.taken_at, self.item_id = (
            batch,
            is_certain or not own,
            now,
            id(item),
        )
        self.has_item, self.is_used, self.is_acknowledged = True, False, False
        self.outer = next(reversed(claims.values()))

    def note_handed_on(self) -> None:
        self.is_used |= self.has_item

    def find_turn(self, for_call: bool) -> None:
        if not (for_call and self.claims):
            return
        self.is_used = True
        own = self._own_turn()
        # What a child turn left behind when it ended is its result, and no work of its own.
        claims = {writer: block for writer, block in self.claims.items() if not _is_ended_child(writer, own)}
        if len(claims) <= 1:
            self.outer = next(iter(claims.values()), self.base)
            return
        self.outer = None
        for writer in filter(None, claims):
            writer.run_quietly(writer.doubt, _UNCLEAR)

    def _own_turn(self) -> TurnWriter | None:
        """The open turn that started the consumer."""
        block = current.nearest_turn(self.base)
        return block.writer if block and block.writer and not block.writer.recorder.ended else None


class QueueWatch:
    """One queue's items, by whom they are for. Its hooks call these in the order of the queue's own steps."""

    def __init__(self) -> None:
        self.lends_connections = False
        self._takers = WeakSet[Any]()
        self._has_had_turn = False
        # An item is kept, so that no other gets its id. The same one may be in the queue several times.
        self._marks: dict[int, deque[tuple[object, Claims | None, bool]]] = {}

    def putting(self, item: object, was_empty: bool = False) -> None:
        if was_empty:
            self._marks.clear()  # in case it was emptied behind our back
        if (kind := type(item).__name__) in _NO_WORK:
            return
        if "Connection" in kind:
            self.lends_connections = True
            return
        claims, is_certain = self._claims_on(item)
        if (claims or self._marks) and len(self._marks) < _MOST_MARKS:
            self._marks.setdefault(id(item), deque()).append((item, claims, is_certain))

    def trying(self) -> None:
        """Someone looks for an item, and will not wait for one."""
        self._takers.add(current.runner())

    def asking(self) -> Errand | None:
        """In the consumer's own context, which a task or a job that waits in its place does not have."""
        runner, head = current.runner(), current.innermost()
        self._takers.add(runner)
        if (block := current.nearest_turn(head.base if isinstance(head, Errand) else head)) and (
            block.runner() is runner or (block.yields and block is head)
        ):
            return None  # the turn that the code itself has entered wins
        current.variable.set(errand := Errand(self, head))
        return errand

    def awaited(self) -> Errand | None:
        """The errand for which the running code, or whoever it waits for, has asked this queue."""
        head = current.innermost()
        if head and not (head.writer or isinstance(head, Errand)):
            head = head.outer
        return (
            head
            if isinstance(head, Errand) and head.queue is self and not (head.has_item or head.done())
            else None
        )

    def is_awaited_by_submitter(self) -> bool:
        """Whether the running job only waits for an item in the place of a task."""
        errand = self.awaited()
        return bool(errand and not isinstance(errand.runner(), Thread) and current.task() is None)

    def taken(self, item: object) -> None:
        if not (marks := self._marks.get(id(item))):
            return
        _, claims, is_certain = marks.popleft()
        if not marks:
            self._marks.pop(id(item), None)
        if claims and (errand := self.awaited() or self.asking()):
            # A consumer that comes back with the last item kept is no borrower.
            previous = errand.previous
            errand.take(
                item, claims, is_certain or bool(previous and previous.queue is self and previous.item_id)
            )

    def acknowledged(self) -> None:
        if isinstance(head := current.innermost(), Errand) and head.queue is self:
            head.is_acknowledged = True
            head.finish()

    def _claims_on(self, item: object) -> tuple[Claims | None, bool]:
        """And whether it is surely work: what fills a queue before anyone takes from it may be a pool."""
        head = current.innermost()
        errand = head if isinstance(head, Errand) and head.claims else None
        is_certain = bool(self._takers)
        if current.runner() in self._takers:
            if not (errand and errand.is_certain and errand.queue is self):
                self._give_back(head)
                return None, False
            is_certain = id(item) != errand.item_id
        if errand:
            errand.note_handed_on()
            if len(errand.claims) > 1:
                return dict(errand.claims), is_certain
        if block := current.nearest_turn(head) or _handover_in(head):
            self._has_had_turn = True
            return {block.writer: block}, is_certain
        return ({None: None} if self._has_had_turn else None), is_certain

    def _give_back(self, head: Binding | None) -> None:
        """A borrower is done with what it took, and works for its own turn again."""
        if isinstance(head, Errand) and head.queue is self:
            head.finish()
            current.variable.set(head.base)


def _handover_in(head: Binding | None) -> Binding | None:
    """The turn of a job from another process, which is opened now, since its call will be made elsewhere."""
    if any(binding.remote_parent for binding in current.chain(head)):
        return current.nearest_turn(current.settled())
    return None


def _is_ended_child(writer: TurnWriter | None, parent: TurnWriter | None) -> bool:
    return bool(writer and parent and writer.recorder.ended and parent.job_ids[0] in writer.job_ids[1:])
