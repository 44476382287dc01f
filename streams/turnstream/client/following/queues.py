"""Whom the consumer of a queue works for: the turn that put in the item that it took last.

Queues also lend clients, carry results and gather batches, and no call may enter the wrong turn. So where
a call could be for several turns it counts for none of them, and none of them has a total.
"""

import time
from collections import deque
from typing import Any, Literal, NamedTuple
from weakref import WeakSet, ref

from turnstream.client.turns import current
from turnstream.client.turns.current import Binding
from turnstream.client.turns.writer import TurnWriter

# The turns that something is for, each with its block. None stands for work outside any turn.
Claims = dict[TurnWriter | None, Binding | None]
# An item that was put in before anyone took from the queue is `early`, and may be one of a pool's.
# It is all the more likely to be one once its taker has `returned` it.
Kind = Literal["work", "early", "returned"]

_UNCLEAR = (
    "a call was made for items of a queue that may be several turns'; "
    "send the turn with each item, and make its call within `with turn.attach()`"
)
# Items that are taken further apart than this are in no batch.
_BATCH_SECONDS = 1.0
_MOST_CLAIMS = 1000
_MOST_MARKS = 1_000_000
_MOST_FOREBEARS = 8
_NO_WORK = ("NoneType", "LogRecord")


class _Mark(NamedTuple):
    item: object  # kept, so that no other gets its id
    claims: Claims
    kind: Kind


class Consuming(Binding):
    """A consumer's time from asking for an item until it asks for the next."""

    is_borrowed = True
    # Those of the items that have been taken since the last call, and so may be served by the next.
    claims: Claims
    # Of the latest item.
    kind: Kind = "early"
    item_id = 0
    has_item = is_used = is_acknowledged = False
    _taken_at = 0.0
    # How many consumers lie behind it, of which each started the next.
    _forebears = 0

    def __init__(self, queue: "QueueWatch", head: Binding | None) -> None:
        super().__init__()
        runner = current.runner()
        # What it was before it took from any queue, and before it took from this one.
        self.base = self._around = self.outer = head
        self.claims = {}
        if isinstance(head, Consuming) and head.runner() is runner:
            # Until the item comes, the consumer goes on as it was.
            vars(self).update(vars(head), has_item=False)
            if head.queue is not queue:
                self._around, self.item_id = head.outer, 0
            self.outer = head.outer
            head.finish()
        elif starter := next((one for one in current.chain(head) if isinstance(one, Consuming)), None):
            self._forebears = starter._forebears + 1
            # Or a consumer that always starts its successor, as a timer does, would make the chain endless.
            if self._forebears > _MOST_FOREBEARS and len(starter.claims) <= 1:
                turns = (one for one in current.chain(head) if one.writer or one.remote_parent)
                self.base = self._around = self.outer = next(turns, None)
                self._forebears = 0
        self.queue: QueueWatch = queue
        self.runner = ref(runner)

    def take(self, mark: _Mark) -> None:
        now, own = time.monotonic(), self._own_turn()
        # An item from a stranger, in a queue that its own turn has never fed, may be a shared client's reply.
        is_reply = (
            own and own not in self.queue.fed_by and not any(_is_child(one, own) for one in mark.claims)
        )
        if is_reply and not any(_is_open(one) and not _is_child(own, one) for one in mark.claims):
            return
        batch = {} if self.is_used else self.claims
        is_apart = self.is_acknowledged or now - self._taken_at > _BATCH_SECONDS
        while batch and (is_apart or len(batch) > _MOST_CLAIMS) and not _is_open(first := next(iter(batch))):
            del batch[first]
        # A consumer that comes back for more, and has kept its last item, is no borrower.
        kind = "work" if mark.kind == "early" and self.item_id else mark.kind
        batch.update(mark.claims)
        if (own and (is_reply or None in mark.claims or kind != "work")) or kind == "returned":
            batch[own] = self._around if own else None
        self.claims, self.kind, self.item_id, self._taken_at = batch, kind, id(mark.item), now
        self.has_item, self.is_used, self.is_acknowledged = True, False, False
        self.outer = self._around if own and own in mark.claims else next(reversed(mark.claims.values()))

    def note_handed_on(self) -> None:
        self.is_used |= self.has_item

    def find_turn(self, for_call: bool) -> None:
        if not (for_call and self.claims):
            return
        self.is_used, own = True, self._own_turn()
        # What a child turn left behind when it ended is its result, and no work of its own.
        claims = {
            writer: block
            for writer, block in self.claims.copy().items()
            if _is_open(writer) or not _is_child(writer, own)
        }
        if len(claims) <= 1:
            self.outer = self._around if own and own in claims else next(iter(claims.values()), self._around)
            return
        self.outer = None
        for writer in filter(None, claims):
            writer.run_quietly(writer.doubt, _UNCLEAR)

    def finish(self) -> None:
        self._is_over = True

    def done(self) -> bool:
        runner: Any = self.runner()
        if self._is_over or runner is None:
            return True
        if not _is_thread(runner):
            return bool(runner.done())
        is_job_over = self.base and self.base.writer is None and self.base.done()
        return bool(is_job_over or not runner.is_alive())

    def _own_turn(self) -> TurnWriter | None:
        """The open turn that the consumer would work for but for this queue."""
        block = current.nearest_turn(self._around)
        return block.writer if block and _is_open(block.writer) else None


class QueueWatch:
    """One queue's items, by whom they are for."""

    def __init__(self) -> None:
        self.lends_connections = False
        self.fed_by = WeakSet[TurnWriter]()
        self._takers = WeakSet[Any]()
        self._has_had_turn = False
        # By the item's id. The same item may be in the queue several times.
        self._marks: dict[int, deque[_Mark]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a queue starts afresh, since turns and threads cannot be copied."""
        return QueueWatch, ()

    def putting(self, item: object, was_empty: bool = False) -> None:
        if was_empty:
            self._marks.clear()  # in case it was emptied behind our back
        if (name := type(item).__name__) in _NO_WORK:
            return
        if name.endswith("Connection"):
            self.lends_connections = True
            return
        mark = self._mark(item)
        if (mark.claims or self._marks) and len(self._marks) < _MOST_MARKS:
            self._marks.setdefault(id(item), deque()).append(mark)

    def refused(self, item: object) -> None:
        """It was not put in after all."""
        if marks := self._marks.get(id(item)):
            marks.pop()
            if not marks:
                del self._marks[id(item)]

    def trying(self) -> None:
        """Someone looks for an item, and will not wait for one."""
        self._takers.add(current.runner())

    def asking(self) -> Consuming | None:
        """Must be called in the consumer's own context, not in a task that waits in its place."""
        runner, head = current.runner(), current.innermost()
        if _is_thread(runner) and (asked := self._asked(head)) and asked is not head:
            return asked  # a pool's job, which waits in the place of a task
        self._takers.add(runner)
        block = current.nearest_turn(head.base if isinstance(head, Consuming) else head)
        if block and (block.runner() is runner or (block.yields and block is head)):
            return None  # the turn that the code itself has entered wins
        current.variable.set(consuming := Consuming(self, head))
        return consuming

    def taken(self, item: object) -> None:
        if not (marks := self._marks.get(id(item))):
            return
        try:
            mark = marks.popleft()
        except IndexError:  # a `SimpleQueue` has no lock, and another thread took the same item
            return
        if not marks:
            self._marks.pop(id(item), None)
        if mark.kind == "returned":
            mark = mark._replace(
                claims={turn: block for turn, block in mark.claims.items() if _is_open(turn)}
            )
        if mark.claims and (consuming := self._asked(current.innermost()) or self.asking()):
            consuming.take(mark)

    def acknowledged(self) -> None:
        if isinstance(head := current.innermost(), Consuming) and head.queue is self:
            head.is_acknowledged = True
            head.finish()

    def _asked(self, head: Binding | None) -> Consuming | None:
        """That which waits for this queue's next item, here or where this job was started."""
        if head and not (head.writer or isinstance(head, Consuming)):
            head = head.outer
        if isinstance(head, Consuming) and head.queue is self and not (head.has_item or head.done()):
            return head
        return None

    def _mark(self, item: object) -> _Mark:
        head = current.innermost()
        held = head if isinstance(head, Consuming) and head.claims else None
        kind: Kind = "work" if self._takers else "early"
        if current.runner() in self._takers:
            if not (held and held.queue is self):
                return _Mark(item, {}, "returned")
            kind = held.kind
            if kind != "work" and id(item) == held.item_id:
                kind = "returned"
                held.finish()
                current.variable.set(held.base)
        if held:
            held.note_handed_on()
            if len(held.claims) > 1:
                return _Mark(item, held.claims.copy(), kind)
        # A job from another process opens its turn now, if its call may be made by a consumer.
        block = current.nearest_turn(current.settled() if kind == "work" else head)
        if block and not (held or _is_open(block.writer)):
            block = None  # a worker that is left over from a turn, such as a shared client's reader
        if block and block.writer:
            self._has_had_turn = True
            self.fed_by.add(block.writer)
        return _Mark(item, {block.writer if block else None: block} if self._has_had_turn else {}, kind)


def _is_thread(runner: object) -> bool:
    """Rather than a task. Under gevent the main thread is no instance of `threading.Thread`."""
    return hasattr(runner, "is_alive")


def _is_open(writer: TurnWriter | None) -> bool:
    return writer is not None and not writer.recorder.ended


def _is_child(writer: TurnWriter | None, parent: TurnWriter | None) -> bool:
    return bool(writer and parent and parent.job_ids[0] in writer.job_ids[1:])
