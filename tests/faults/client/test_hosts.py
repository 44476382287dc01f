"""The processes that agents live in: how they are stopped, gevent, and gunicorn's workers."""

import signal
import socket
import time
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


def terminate_after(agent, lines, times=1):
    """Returns every line that it printed."""
    printed = [agent.stdout.readline() for _ in range(lines)]
    for _ in range(times):
        agent.terminate()
        time.sleep(0.05)
    return {line.strip() for line in [*printed, *agent.stdout]}


BUSY = "threading.Thread(target=work_for_ever, daemon=True).start()\nwork_for_ever()"
OFF_THE_MAIN_THREAD = """
def run():
    global emitter
    emitter = Emitter()
    work_for_ever()
threading.Thread(target=run).start()
time.sleep(99)
"""
# A polite handler: it calls the one that it replaced, or else lets the default happen.
RAISING_AGAIN = """
def own(*arguments):
    if callable(replaced):
        return replaced(*arguments)
    signal.signal(signal.SIGTERM, replaced)
    os.kill(os.getpid(), signal.SIGTERM)
replaced = signal.signal(signal.SIGTERM, own)
"""
A_LOOP_THAT_ENDED = """
import asyncio
async def main():
    global emitter
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print)
    emitter = Emitter()
asyncio.run(main())
"""


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(IMPORT + CREATE + BUSY, id="threads"),
        pytest.param(IMPORT + OFF_THE_MAIN_THREAD, id="off-the-main-thread"),
        pytest.param(PATCH + IMPORT + CREATE + BUSY, id="gevent", marks=chaos),
        pytest.param(IMPORT + RAISING_AGAIN + CREATE + BUSY, id="raised-again-before", marks=chaos),
        pytest.param(IMPORT + CREATE + RAISING_AGAIN + BUSY, id="raised-again-after", marks=chaos),
        pytest.param(IMPORT + A_LOOP_THAT_ENDED + BUSY, id="handler-removed", marks=chaos),
    ],
)
def test_sigterm_loses_no_ended_turn_and_still_ends_the_process(new_app, proxy, code):
    app = new_app(8)
    with proxy.slow(0.07), app.agent("-c", code) as agent:
        ended = terminate_after(agent, 200)
        assert agent.wait(60) == -signal.SIGTERM
    assert ended <= app.whole_turns()


@chaos
def test_a_repeated_sigterm_does_not_cut_the_delivery_short(app, proxy):
    with proxy.slow(0.2), app.agent("-c", IMPORT + CREATE + "work(); time.sleep(99)") as agent:
        ended = terminate_after(agent, 1, times=3)
        assert agent.wait(60) == -signal.SIGTERM
    assert ended == app.whole_turns()


@chaos
def test_sigterm_ends_the_process_even_if_the_lock_never_comes_free(app):
    code = """
from turnstream.client.lock import LOCK
def hold():
    with LOCK:
        work()
        time.sleep(99)
threading.Thread(target=hold).start()
time.sleep(99)
"""
    with app.agent("-c", IMPORT + CREATE + code) as agent:
        ended = terminate_after(agent, 1)
        assert agent.wait(60) == -signal.SIGTERM
    assert ended == app.whole_turns()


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


CREATE_ELSEWHERE = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor() as threads:
    emitter = threads.submit(Emitter).result()
"""


def test_only_the_default_is_stood_in_for_and_closing_restores_it(app):
    code = """
import ctypes, faulthandler
from concurrent.futures import ThreadPoolExecutor
ctypes.pythonapi.PyOS_getsig.restype = ctypes.c_void_p
def handlers():
    return signal.getsignal(signal.SIGTERM), ctypes.pythonapi.PyOS_getsig(signal.SIGTERM)
for create in (Emitter, lambda: ThreadPoolExecutor().submit(Emitter).result()):
    with create():
        assert handlers()[0] is signal.SIG_DFL and handlers()[1]
    assert handlers() == (signal.SIG_DFL, None)
    with create():
        assert signal.signal(signal.SIGTERM, signal.SIG_IGN) is signal.SIG_DFL
    with create():
        assert handlers() == (signal.SIG_IGN, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
faulthandler.unregister(signal.SIGTERM)
with Emitter():
    faulthandler.register(signal.SIGTERM)  # a handler in C, of which `signal` knows nothing
    before = handlers()
with Emitter():
    assert handlers() == before
assert handlers() == before
"""
    with app.agent("-c", IMPORT + code) as agent:
        assert agent.wait(60) == 0, agent.stderr.read()


@pytest.mark.parametrize("create", [CREATE, CREATE_ELSEWHERE], ids=["main-thread", "other-thread"])
def test_a_child_that_is_terminated_as_it_starts_or_deep_in_c_ends_alone(app, create):
    code = """
import multiprocessing
for wait in [0] * 20 + [0.3]:
    child = multiprocessing.get_context("fork").Process(target=sum, args=(range(10**10),), daemon=True)
    child.start()
    time.sleep(wait)
    child.terminate()
    child.join(30)
    assert child.exitcode == -signal.SIGTERM, child.exitcode
"""
    with app.agent("-c", IMPORT + create + code) as agent:
        assert agent.wait(120) == 0, agent.stderr.read()


@pytest.mark.parametrize(
    "method", ["forkserver", pytest.param("spawn", marks=chaos), pytest.param("fork", marks=chaos)]
)
def test_a_child_of_multiprocessing_delivers_as_it_ends(app, proxy, tmp_path, method):
    code = """
if __name__ == "__main__":
    import multiprocessing
    multiprocessing.get_context(sys.argv[1]).Process(target=work).start()
"""
    (script := tmp_path / "agent.py").write_text(IMPORT + CREATE + code)
    with proxy.slow(0.07), app.agent(script, method) as agent:
        ended, errors = agent.communicate(timeout=90)
    assert {ended.strip()} == app.whole_turns(), errors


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
    [
        pytest.param(PATCH + IMPORT + STRICT, id="before-import"),
        pytest.param(IMPORT + PATCH + STRICT, id="after-import", marks=chaos),
        pytest.param(IMPORT + STRICT + PATCH, id="after-creation", marks=chaos),
    ],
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
            yield pytest.param(kind, preload, id=kind + "".join(preload))


def serve_and_terminate(app, proxy, folder, *command):
    """`{fd}` in the command is its socket. Asserts that every turn arrives, and returns the exit code."""

    def request(_):
        connection = HTTPConnection(*listener.getsockname(), timeout=60)
        connection.request("GET", "/")
        job = connection.getresponse().read().decode()
        connection.close()
        return job

    with socket.create_server(("127.0.0.1", 0)) as listener, proxy.slow(0.07):
        arguments = [one.format(fd=listener.fileno()) for one in command]
        with app.agent("-m", *arguments, pass_fds=[listener.fileno()], cwd=folder) as server:
            try:
                with ThreadPoolExecutor(8) as threads:
                    jobs = set(threads.map(request, range(100)))
            finally:
                server.terminate()
                _, log = server.communicate(timeout=90)
    assert "Traceback" not in log, log
    assert len(jobs) == 100
    assert jobs == app.whole_turns()
    return server.returncode


@chaos
@pytest.mark.parametrize(("kind", "preload"), list(servers()))
def test_every_gunicorn_worker_delivers_every_turn(app, proxy, tmp_path, kind, preload):
    command = [
        *("gunicorn", "--workers=2", f"--worker-class={kind}", *preload, "--no-control-socket"),
        *("--bind=fd://{fd}", f"--pythonpath={Path(__file__).parent}"),
        f"served:{'asgi' if kind == 'asgi' else 'wsgi'}",
    ]
    assert serve_and_terminate(app, proxy, tmp_path, *command) == 0


@pytest.mark.parametrize(("workers", "code"), [(1, -signal.SIGTERM), pytest.param(2, 0, marks=chaos)])
def test_uvicorn_delivers_every_turn_though_it_raises_the_signal_again(app, proxy, tmp_path, workers, code):
    command = "uvicorn", f"--workers={workers}", "--fd={fd}", f"--app-dir={Path(__file__).parent}"
    assert serve_and_terminate(app, proxy, tmp_path, *command, "served_late:asgi") == code
