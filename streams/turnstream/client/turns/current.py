"""Which turn the running code works for.

A context variable holds a chain of bindings, the innermost first. A task inherits it from whoever made it,
and `following` does the same for threads and pools.

A generator has no context of its own, so a block that it leaves open at a `yield` would stay in its
consumer's. So such a binding is also filed under the generator's frame, and holds only while that runs.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import ref

from turnstream.client.turns.writer import TurnWriter
from turnstream.recording.requests import Declared

if TYPE_CHECKING:
    from asyncio import Task

T = TypeVar("T")

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_MOST_WITHOUT_BLOCK = 16
_ENTERING = ("__enter__", "__aenter__")
# These run a generator up to its `yield` in order that its blocks hold for other code.
_BLOCK_MAKERS = ("contextlib", "_pytest.", "pytest_asyncio.")

variable = ContextVar["Binding | None"]("turnstream", default=None)
in_generators: dict[FrameType, "Binding"] = {}
# The latest turns that were made here and never entered. A call outside any turn may be meant for them.
_made_here = ContextVar[tuple[ref[TurnWriter], ...]]("turnstream_made_here", default=())


class Binding:
    """A block of code that works for a turn or, with no `writer`, a thread or a job that was handed work.

    `turn` is the writer's turn as users see it.
    """

    __slots__ = (
        "__weakref__",
        "_frame",
        "_is_over",
        "declared",
        "outer",
        "runner",
        "turn",
        "writer",
        "yields",
    )

    # The ids and labels of the turn in another process that this work is for.
    remote_parent: Mapping[str, Any] | None = None
    # It is the turn's own `with` block.
    is_own_block = False
    # Its runner works for the turn only until this is done, however long it runs.
    is_borrowed = False

    def __init__(
        self, writer: TurnWriter | None = None, turn: Any = None, declared: Declared | None = None
    ) -> None:
        self.writer = writer
        self.turn = turn
        self.declared = declared
        self.outer: Binding | None = None
        self.runner: Callable[[], object] = _nobody
        self.yields = self._is_over = False
        self._frame: FrameType | None = None

    def enter(self) -> None:
        """Must be called straight from an `__enter__`."""
        self.outer, self.runner = innermost(), ref(runner())
        if frame := _generator_entering(sys._getframe(1)):
            self.yields, self._frame, in_generators[frame] = True, frame, self
        variable.set(self)
        if self.writer:
            self.writer.was_current = True

    def leave(self) -> None:
        """A generator may be closed late, or by another task."""
        if frame := self._frame:
            self._frame = None
            if self.outer and self.outer._frame is frame:
                in_generators[frame] = self.outer
            else:
                in_generators.pop(frame, None)
        head = variable.get()
        while head and head is not self and head.yields:
            head = head.outer
        if head is self:
            variable.set(self.outer)
        self.finish()

    def finish(self) -> None:
        """Lets go of what it hides, or work that always starts the next would make the chain endless."""
        self._is_over = True
        while (outer := self.outer) and outer._adds_nothing_to(self) and not self.yields:
            self.outer = outer.outer

    def _adds_nothing_to(self, inner: "Binding") -> bool:
        if (writer := self.writer) is None:
            return not self.is_borrowed or inner.writer is not None
        return inner.writer is not None and writer.recorder.ended and writer.state is inner.writer.state

    def find_turn(self, for_call: bool) -> None:
        """For a binding that settles its `outer` only when a turn is needed."""

    def note_handed_on(self) -> None:
        """Its runner has started a task, a thread or a job."""

    def done(self) -> bool:
        """As a task has it."""
        return self._is_over


class OwnBlock(Binding):
    __slots__ = ()

    is_own_block = True


class _Delegated(Binding):
    """Work that tasks have handed on to another task or to a job. They may hand on more while they run."""

    __slots__ = ("tasks",)

    def __init__(self, head: Binding, by: "Task[Any]") -> None:
        super().__init__()
        self.outer = head
        earlier: list[Task[Any]] = []
        if isinstance(head, _Delegated):  # or tasks that each start the next would make the chain endless
            self.outer, earlier = head.outer, head.running()
        self.tasks: list[ref[Task[Any]]] = [ref(one) for one in (*earlier, by)]

    def running(self) -> list["Task[Any]"]:
        return [one for held in self.tasks if (one := held()) and not one.done()]


class _Thread(threading.local):
    # The job that this thread is running, and what the variable held where it was submitted.
    job: Binding | None = None
    submitted_under: Binding | None = None


_thread = _Thread()


def innermost() -> Binding | None:
    head = variable.get()
    # A pool such as asyncio's runs its job in a copy of the submitter's context.
    if _thread.job and head is _thread.submitted_under and task() is None:
        head = _thread.job
    if not (in_generators or (head and head.yields)):
        return head
    running = _running_generators()
    here = runner()
    while head and head.yields and head.runner() is here and head._frame not in running:
        head = head.outer
    if running and (block := in_generators.get(running[0])) and block not in chain(head):
        return block
    return head


def settled(for_call: bool = False) -> Binding | None:
    """The innermost binding, once work that was handed over has found its turn."""
    head = binding = innermost()
    while binding and binding.writer is None:
        binding.find_turn(for_call)
        binding = binding.outer
    return head


def handed_on() -> Binding | None:
    """The binding for a task or a job that the running code starts."""
    if head := innermost():
        head.note_handed_on()
    if head and (running := task()) and head.runner() is not running:
        return _Delegated(head, running)
    return head


def chain(binding: Binding | None) -> Iterator[Binding]:
    while binding:
        yield binding
        binding = binding.outer


def nearest_turn(head: Binding | None) -> Binding | None:
    while head and head.writer is None:
        head = head.outer
    return head


def turns_of(head: Binding | None) -> list[tuple[TurnWriter, Declared | None]]:
    """Each Emitter's innermost turn, even if it has ended, with the call of it that is being declared."""
    if head and head.writer and not (head.outer or head.declared):  # the usual case, without a search
        return [(head.writer, None)]
    found: dict[object, tuple[TurnWriter, Declared | None]] = {}
    for binding in chain(head):
        if writer := binding.writer:
            declared = None if binding.done() else binding.declared
            inner, inner_declared = found.setdefault(writer.state, (writer, declared))
            if inner is writer and inner_declared is None:
                found[writer.state] = writer, declared
    return list(found.values())


def note_made(writer: TurnWriter) -> None:
    _made_here.set((*map(ref, without_block()[-_MOST_WITHOUT_BLOCK:]), ref(writer)))


def without_block() -> list[TurnWriter]:
    found = []
    for held in _made_here.get():
        if (writer := held()) and not (writer.was_current or writer.recorder.ended):
            found.append(writer)
    return found


def forget() -> None:
    """In a forked child that works for none of its parent's turns."""
    variable.set(None)
    _made_here.set(())
    in_generators.clear()
    _thread.job = _thread.submitted_under = None


def runner() -> "Task[Any] | threading.Thread":
    return task() or threading.current_thread()


def task() -> "Task[Any] | None":
    asyncio = sys.modules.get("asyncio")  # slow to import, and without it there is no task
    loop = getattr(asyncio, "_get_running_loop", _nobody)()
    return asyncio.current_task(loop) if asyncio and loop else None


def workers_for(writer: TurnWriter, head: Binding | None) -> list["Binding | Task[Any]"]:
    """The tasks, the jobs and the attached blocks through which the running code came to work for a turn."""
    if head and head.writer is writer and head.is_own_block and head.runner() is runner():
        return []  # the usual case: the code that opened the turn
    path = []
    for binding in chain(head):
        path.append(binding)
        if binding.is_borrowed or (binding.writer is writer and not binding.declared):
            break
    else:
        return []
    found: list[Binding | Task[Any]] = []
    for binding in path:
        found += binding.running() if isinstance(binding, _Delegated) else [binding]
    if running := task():
        if not any(binding.runner() is running for binding in path):
            found.append(running)
    elif (
        (job := _thread.job)
        and job not in path
        and not path[-1].is_borrowed
        and any(one.writer is writer for one in chain(job))
    ):
        found.append(job)
    return found


def as_job(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, such that in any thread it works for the turns that are current here and now."""
    outer, submitted_under = handed_on(), variable.get()

    def job(*args: Any, **kwargs: Any) -> T:
        binding = Binding()
        binding.outer = outer
        before = _thread.job, _thread.submitted_under
        token = variable.set(binding)
        _thread.job, _thread.submitted_under = binding, submitted_under
        try:
            return function(*args, **kwargs)
        finally:
            binding.finish()
            _thread.job, _thread.submitted_under = before
            variable.reset(token)

    return job


def _running_generators() -> list[FrameType]:
    """Those with an open block, the innermost first."""
    found, frame = [], sys._getframe(2) if in_generators else None
    while frame:
        if frame in in_generators:
            found.append(frame)
        frame = frame.f_back
    return found


def _generator_entering(frame: FrameType | None) -> FrameType | None:
    """The frame whose `with` statement is being entered, if it is a generator's."""
    while frame:
        if frame.f_code.co_name not in _ENTERING and not _makes_blocks(frame):
            if not frame.f_code.co_flags & _GENERATOR:
                return None
            if not _makes_blocks(frame.f_back):
                return frame
        frame = frame.f_back
    return None


def _makes_blocks(frame: FrameType | None) -> bool:
    return frame is not None and str(frame.f_globals.get("__name__")).startswith(_BLOCK_MAKERS)


def _nobody() -> None:
    return None
