"""The processes that agents live in: how they are stopped, gevent, and gunicorn's workers."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import pytest
from gunicorn.workers import SUPPORTED_WORKERS

chaos = pytest.mark.chaos

IMPORT = """
import os, signal, sys, threading, time
from turnstream import Emitter, ModelUsage
def work():
    with emitter.turn(session_id="s") as turn:
        turn.observe(ModelUsage(True, 100, 10))
    os.write(1, f"{turn.runtime_job_id}\\n".encode())
def work_for_ever():
    while True:
        work()
        time.sleep(0.002)
"""
CREATE = "emitter = Emitter()\n"
PATCH = "from gevent import monkey; monkey.patch_all()\n"


def terminate_after(agent, lines):
    """Returns every line that it printed."""
    printed = [agent.stdout.readline() for _ in range(lines)]
    agent.terminate()
    return {line.strip() for line in [*printed, *agent.stdout]}


@pytest.mark.parametrize("patch", ["", pytest.param(PATCH, marks=chaos)], ids=["threads", "gevent"])
def test_sigterm_loses_no_ended_turn_and_still_ends_the_process(new_app, proxy, patch):
    app = new_app(8)
    busy = "threading.Thread(target=work_for_ever, daemon=True).start()\nwork_for_ever()"
    with proxy.slow(0.07), app.agent("-c", patch + IMPORT + CREATE + busy) as agent:
        ended = terminate_after(agent, 500)
        assert agent.wait(60) == -signal.SIGTERM
    assert ended <= app.whole_turns()


@chaos
def test_sigterm_in_an_outage_says_what_is_lost(app, proxy):
    with proxy.outage(), app.agent("-c", IMPORT + CREATE + "work(); work(); time.sleep(99)") as agent:
        terminate_after(agent, 2)
        assert agent.wait(60) == -signal.SIGTERM
        assert "dropped 4 records, including the end of 2 turns (closed)" in agent.stderr.read()


OWN_HANDLER = """
def own(*arguments):
    if callable(replaced):
        replaced(*arguments)
    sys.exit(7)
replaced = signal.signal(signal.SIGTERM, own)
"""


@pytest.mark.parametrize("set_up", [OWN_HANDLER + CREATE, CREATE + OWN_HANDLER], ids=["before", "after"])
def test_an_applications_own_handler_decides(app, set_up):
    with app.agent("-c", IMPORT + set_up + "work(); time.sleep(99)") as agent:
        ended = terminate_after(agent, 1)
        assert agent.wait(60) == 7
    assert ended == app.whole_turns()


def test_closing_restores_the_default_and_an_ignored_signal_stays_ignored(app):
    code = """
Emitter().close()
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
signal.signal(signal.SIGTERM, signal.SIG_IGN)
with Emitter():
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_IGN
"""
    with app.agent("-c", IMPORT + code) as agent:
        assert agent.wait(60) == 0, agent.stderr.read()


def test_a_child_that_is_terminated_as_it_starts_does_end(app):
    code = """
import multiprocessing
for _ in range(20):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(99,), daemon=True)
    child.start()
    child.terminate()
    child.join(30)
    assert child.exitcode == -signal.SIGTERM, child.exitcode
"""
    with app.agent("-c", IMPORT + CREATE + code) as agent:
        assert agent.wait(120) == 0, agent.stderr.read()


GREENLETS = """
import gevent
beats = []
def beat():
    while True:
        gevent.sleep(0.01)
        beats.append(None)
gevent.spawn(beat)
gevent.joinall([gevent.spawn(work) for _ in range(50)], raise_error=True)
assert len(beats) > 5, "the event loop stood still while turns waited"
"""
STRICT = "emitter = Emitter(strict=True, ack_seconds=60)\n"


@pytest.mark.parametrize(
    "set_up",
    [PATCH + IMPORT + STRICT, IMPORT + PATCH + STRICT, IMPORT + STRICT + PATCH],
    ids=["before-import", "after-import", "after-creation"],
)
def test_under_gevent_turns_wait_without_stopping_the_others(app, proxy, set_up):
    with proxy.slow(0.2), app.agent("-c", set_up + GREENLETS) as agent:
        ended, errors = agent.communicate(timeout=90)
        assert agent.returncode == 0, errors
    assert len(ended.split()) == 50
    assert set(ended.split()) == app.whole_turns()


def servers():
    for kind in SUPPORTED_WORKERS:
        for preload in ([], ["--preload"]):
            marks = () if kind == "gevent" and preload else chaos
            yield pytest.param(kind, preload, marks=marks, id=kind + "".join(preload))


@pytest.mark.parametrize(("kind", "preload"), list(servers()))
def test_every_gunicorn_worker_delivers_every_turn(app, proxy, tmp_path, kind, preload):
    def request(_):
        connection = HTTPConnection(*listener.getsockname(), timeout=60)
        connection.request("GET", "/")
        job = connection.getresponse().read().decode()
        connection.close()
        return job

    with socket.create_server(("127.0.0.1", 0)) as listener, proxy.slow(0.07):
        arguments = [
            *("-m", "gunicorn", "--workers=2", f"--worker-class={kind}", *preload, "--no-control-socket"),
            *(f"--bind=fd://{listener.fileno()}", f"--pythonpath={Path(__file__).parent}"),
            f"served:{'asgi' if kind == 'asgi' else 'wsgi'}",
        ]
        with app.agent(*arguments, pass_fds=[listener.fileno()], cwd=tmp_path) as server:
            try:
                with ThreadPoolExecutor(8) as threads:
                    jobs = set(threads.map(request, range(100)))
            finally:
                server.terminate()
                _, log = server.communicate(timeout=90)
    assert (server.returncode, "Traceback" in log) == (0, False), log
    assert len(jobs) == 100
    assert jobs == app.whole_turns()
