"""Signal handlers and forks, in the middle of a turn."""

import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from tests.unit.client.wire import ask
from tests.unit.providers.records import message, message_stream
from turnstream import ModelUsage

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

USAGE = ModelUsage(True, 7, 3)


class Alarm(TimeoutError):
    pass


@pytest.fixture
def interrupt():
    """Runs `work`, and has a real signal handled at that step of it. False once there is no such step."""
    before = signal.getsignal(signal.SIGUSR1)

    def run(work, step, handler):
        steps = iter(range(step, -(10**6), -1))

        def count(frame, event, _):
            # A tracing function that raises is dropped, and so are exceptions in finalizers.
            if event == "call" and "turnstream" in frame.f_globals["__name__"] and next(steps) == 0:
                signal.raise_signal(signal.SIGUSR1)

        signal.signal(signal.SIGUSR1, handler)
        sys.setprofile(count)
        try:
            work()
        finally:
            sys.setprofile(None)
        return next(steps) < 0

    yield run
    signal.signal(signal.SIGUSR1, before)


def reports(turn, how):
    reply = ask() if how == "captured" else iter(message_stream()) if how == "stream" else message()
    return lambda: list(turn.observe(reply, format="anthropic", model="m", context_limit_tokens=400))


def raises_once(*_):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise Alarm


def raises(number, frame):
    del number, frame
    raise Alarm


@pytest.mark.parametrize("handler", [raises, raises_once, partial(raises)])
@pytest.mark.parametrize("how", ["reply", "captured", "stream"])
def test_a_handlers_exception_gets_through_and_leaves_no_wrong_total(emitter, interrupt, how, handler):
    for step in range(2, 10_000):  # before that, it is as if the signal had come before the call
        with emitter.turn(session_id="s") as turn:
            turn.observe(USAGE)
            try:
                was_swallowed = interrupt(reports(turn, how), step, handler)
            except Alarm:
                was_swallowed = None
        assert not was_swallowed, step
        assert emitter.totals(turn) in {(2, 107, 13), (2, None, None), (None, None, None)}, step
        if was_swallowed is False:
            break
    assert step > 10


@pytest.mark.parametrize("how", ["reply", "stream"])
def test_a_handler_can_observe_at_any_step_of_an_observe(emitter, interrupt, how):
    for step in range(10_000):
        with emitter.turn(session_id="s") as turn:
            happened = interrupt(reports(turn, how), step, lambda *_: turn.observe(USAGE))
        if not happened:
            break
        assert emitter.totals(turn) == (2, 107, 13), step
    assert step > 10


def test_a_fork_that_only_runs_another_program_changes_nothing(emitter):
    with emitter.turn(session_id="s") as turn:
        ask()
        subprocess.run(["true"], preexec_fn=os.getpid, check=True)
        running = subprocess.Popen(["cat"], stdin=subprocess.PIPE, preexec_fn=os.getpid)
        if (child := os.fork()) == 0:
            os.execvp("true", ["true"])
        os.waitpid(child, 0)
    running.communicate()
    assert emitter.totals(turn) == (1, 100, 10)


@pytest.mark.parametrize("child_does", ["captured call", "observed call", "own turn", "wait"])
def test_a_child_that_adds_to_the_turn_or_still_could_leaves_no_count(emitter, child_does):
    reading, writing = os.pipe()
    with emitter.turn(session_id="s") as turn:
        ask()
        if (child := os.fork()) == 0:
            try:
                if child_does == "wait":
                    os.read(reading, 1)
                elif child_does == "own turn":
                    with emitter.turn():
                        ask()
                else:
                    ask(5, 5) if child_does == "captured call" else turn.observe(USAGE, id="own")
                emitter.close()
            finally:  # the call that the parent holds must not be sent from here too
                os._exit(any(one.usage.input_tokens == 100 for one in emitter.observations(turn)))
        if child_does != "wait":
            assert os.waitpid(child, 0)[1] == 0
    os.write(writing, b".")
    if child_does == "wait":
        os.waitpid(child, 0)
    os.close(reading), os.close(writing)
    assert emitter.outcome(turn).observation_count == (1 if child_does == "own turn" else None)
