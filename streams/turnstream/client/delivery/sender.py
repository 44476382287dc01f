"""Records on their way to Kafka or the gateway. Each one is, in the end, either delivered or dropped."""

import ctypes
import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from multiprocessing.util import Finalize, register_after_fork
from weakref import WeakSet

from turnstream.client.delivery import sigterm
from turnstream.client.delivery.losses import DropReason, Losses, count_of, log
from turnstream.client.lock import LOCK
from turnstream.couriers.courier import Courier
from turnstream.couriers.gateway import GatewayCourier
from turnstream.couriers.kafka import KafkaCourier
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, native
from turnstream.kafka.properties import message_timeout_seconds
from turnstream.settings import EmitterSettings

CLOSE_SECONDS = 10.0

_SIGTERM_SECONDS = 5.0
_TICK_SECONDS = 0.1
_WORRYING_SECONDS = 10
_WIND_UP_SECONDS = 0.5  # what `close` keeps back for the courier's thread to stop
_CLOSED = "the Emitter is closed"

_open_senders: list["Sender"] = []
_receipts = WeakSet["Receipt"]()


class Receipt:
    """The broker's answers to some records, for a caller who must wait for them."""

    def __init__(self, sender: "Sender") -> None:
        self.expected = self.answered = 0  # each is written by one thread
        self._failure: str | None = None
        self._sender = sender
        self._wakeup = native.Wakeup()
        with LOCK:
            _receipts.add(self)

    def answer(self, failure: str | None) -> None:
        self._failure = self._failure or failure
        self.answered += 1
        if self._is_complete():
            self._wakeup.set()

    def wait(self, until: float) -> str | None:
        """Blocks, at most until that monotonic time. Says why, unless every record was acknowledged."""
        if (courier := self._sender.courier) and not self._is_complete():
            courier.wake()
            if not native.wait_until(self._is_complete, until - time.monotonic(), self._wakeup):
                return f"{courier.recipient} did not acknowledge it in time: {courier.trouble}"
        return self._failure

    def _is_complete(self) -> bool:
        return self._failure is not None or self.answered >= self.expected


class Sender:
    """Bounds what waits for Kafka, and outlives forks. Only `flush` and `close` block.

    A courier's thread delivers. Another thread logs and calls `on_tick`, so that neither can hold it up.
    """

    def __init__(self, settings: EmitterSettings, max_queued: int | None, max_queued_bytes: int) -> None:
        max_queued = 2**63 if max_queued is None else max_queued
        for name, bound in ("max_queued", max_queued), ("max_queued_bytes", max_queued_bytes):
            if type(bound) is not int or bound < 1:
                raise TurnstreamError(f"{name}: expected a whole number of at least 1")
        if not settings.url:
            clients.check(settings)
        self.observations_topic = settings.observations_topic
        self.tool_calls_topic = settings.tool_calls_topic
        self.on_tick: Callable[[bool], None] | None = None
        """Called several times a second with False, and with True for the last chance to send."""
        self.losses = Losses()
        self.courier: Courier | None = None
        self.settings = settings
        self._max_queued = max_queued
        self._max_queued_bytes = max_queued_bytes
        self._closed = False
        self._at_exit: Finalize | None = None
        with LOCK:
            _open_senders.append(self)
        # A child of a fork server forgets the exit hooks that were set while it imported its modules.
        register_after_fork(self, Sender._close_at_exit)
        self.start()

    @property
    def delivered(self) -> int:
        return self.courier.delivered if self.courier else 0

    def start(self) -> Courier | None:
        """Starts the threads unless they run, as they do not in a forked child. None if that fails."""
        with LOCK:
            if self.courier is None and not self._closed:
                with suppress(RuntimeError):  # no thread can start
                    self.courier = (GatewayCourier if self.settings.url else KafkaCourier)(
                        self.settings,
                        timeout_seconds=message_timeout_seconds(self.settings),
                        on_loss=self.losses.report,
                        warn=self.losses.warn,
                    )
                    self._close_at_exit()
                    native.start_thread(self._tick_until_closed, self.courier)
                    sigterm.handle(_drained)
                    _drain_at_abrupt_exit()
            return self.courier

    def send(
        self,
        topic: str,
        key: str,
        value: bytes,
        share: float,
        receipt: Receipt | None = None,
        ends_turn: bool = False,
    ) -> str | None:
        """Queues a record if less than that `share` of the queue is in use. Otherwise says why not."""
        with LOCK:
            if self._closed:
                return self._drop("closed", _CLOSED, ends_turn)
            if (courier := self.courier or self.start()) is None:
                return self._drop("refused", "cannot start a thread in this process", ends_turn)
            if courier.holds(self._max_queued * share, self._max_queued_bytes * share):
                return self._drop("queue_full", f"the queue is full: {courier.trouble}", ends_turn)
            if receipt:
                receipt.expected += 1
            courier.put(topic, key.encode(), value, receipt, ends_turn)
        return None

    def new_receipt(self) -> Receipt:
        return Receipt(self)

    def flush(self, seconds: float) -> bool:
        if (courier := self.courier) is None:
            return True
        so_far = courier.accepted
        courier.wake()
        return native.wait_until(lambda: courier.settled_through >= so_far, seconds)

    def close(self, seconds: float = CLOSE_SECONDS) -> None:
        self._tick(is_last=True)
        with LOCK:
            self._closed = True
        if self.courier:
            self.courier.close(max(seconds - _WIND_UP_SECONDS, seconds / 2), _CLOSED)
        with LOCK:
            if self._at_exit:
                self._at_exit.cancel()
            if self in _open_senders:
                _open_senders.remove(self)
            if not _open_senders:
                sigterm.stop_handling()
        log(self.losses.take_warnings(everything=True))

    def _close_at_exit(self) -> None:
        """Unlike `atexit`, this also runs when a child of `multiprocessing` ends."""
        if self.courier and not self._closed:
            self._at_exit = Finalize(None, self.close, exitpriority=0)

    def _drop(self, reason: DropReason, why: str, ends_turn: bool) -> str:
        self.losses.drop(reason, why, 1, ends_turn)
        return why

    def _tick_until_closed(self, courier: Courier) -> None:
        while not self._closed:
            self._tick(is_last=False)
            since = courier.waiting_since
            if courier.is_refused_entry:
                self.losses.warn(f"cannot sign in to {courier.recipient}: {courier.trouble}", "sign in")
            if since and time.monotonic() - since > _WORRYING_SECONDS:
                held = count_of(courier.queued, courier.queued_turns)
                until = f"until {courier.recipient} takes them"
                self.losses.warn(f"holds {held}, {until}: {courier.trouble}", "holds")
            log(self.losses.take_warnings())
            native.sleep(_TICK_SECONDS)

    def _tick(self, *, is_last: bool) -> None:
        if self.on_tick:
            with suppress(Exception):
                self.on_tick(is_last)

    def _after_fork(self) -> None:
        """The parent delivers what was queued. The child connects when it first has something to send."""
        if self.courier is not None:
            # Freeing its Kafka client would wait for ever for threads that the child does not have.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.courier))
        self.losses, self.courier, self._at_exit = Losses(), None, None


@contextmanager
def _drained() -> Iterator[None]:
    """Delivers what is queued. It keeps the lock, so no turn can end between that and the process's end."""
    give_up = time.monotonic() + _SIGTERM_SECONDS
    # Its holder may be waiting for something that the interrupted code holds, as a fork does for an import.
    is_locked = LOCK.acquire(timeout=_SIGTERM_SECONDS / 2)
    try:
        for sender in _open_senders if is_locked else ():
            sender._tick(is_last=True)
        for sender in _open_senders:
            # Not `flush`: gevent runs a handler in its event loop, which may not yield.
            while sender.courier and sender.courier.queued and time.monotonic() < give_up:
                native.sleep(0.005)
        if is_locked:
            _log_before_death([line for sender in _open_senders for line in _last_warnings(sender)])
    finally:
        yield
        if is_locked:
            LOCK.release()


@cache
def _drain_at_abrupt_exit() -> None:
    """RQ ends each job with `os._exit`, as Celery does its children, and that runs no exit hook."""
    exit_now = os._exit

    def drain_and_exit(status: int) -> None:
        try:
            if any(sender.courier for sender in _open_senders):  # a forked child may have sent nothing
                with _drained():
                    exit_now(status)
        finally:
            exit_now(status)

    os._exit = wraps(exit_now)(drain_and_exit)  # type: ignore[assignment]


def _last_warnings(sender: Sender) -> list[str]:
    warnings = sender.losses.take_warnings(everything=True)
    if (courier := sender.courier) and courier.queued:
        lost = count_of(courier.queued, courier.queued_turns)
        warnings.append(f"dropped {lost} (closed): the process had to end ({courier.trouble})")
    return warnings


def _log_before_death(warnings: list[str]) -> None:
    """From another thread, as a log handler may never return: its lock's holder may be waiting for ours."""
    logged = native.Wakeup()

    def log_and_tell() -> None:
        log(warnings)
        logged.set()

    if warnings:
        native.start_thread(log_and_tell)
        logged.wait(1)


def _after_fork() -> None:
    # The parent's garbage may hold a Kafka client, whose threads the child does not have.
    gc.freeze()
    for sender in _open_senders:
        sender._after_fork()
    for receipt in _receipts:
        receipt.answered = receipt.expected  # those answers go to the parent


os.register_at_fork(after_in_child=_after_fork)
