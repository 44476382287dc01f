"""A flood of large questions, under a memory cap."""

import resource
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
from msgspec.structs import replace

from tests.support.cluster import Topics
from tests.support.serve import Serve
from tests.support.summaries import priced_turn, publish, summaries_of
from tests.support.waiting import wait_for

SESSIONS = 60_000
LARGE = "/api/usage?by=session,model,hour"
CAP_BYTES = 450 << 20

pytestmark = pytest.mark.chaos


@pytest.fixture(scope="module")
def serve(kafka, tmp_path_factory):
    environment = {"TURNSTREAM_BROKERS": kafka.address, "TURNSTREAM_APP_ID": f"test-{uuid.uuid4().hex[:12]}"}
    environment["TURNSTREAM_PARTITIONS"] = "1"
    (one,) = summaries_of(priced_turn("a", labels={"customer": "acme"}))
    many = [replace(one, runtime_job_id=f"j{n}", session_id=f"{n:0200}") for n in range(SESSIONS)]
    publish(
        Topics(environment).settings, [replace(one, id=f"{one.runtime_job_id}/turn-usage") for one in many]
    )
    folder = tmp_path_factory.mktemp("serve")
    (budgets := folder / "budgets.toml").write_text('[[budget]]\nlabel="customer"\nperiod="day"\namount=1')
    with Serve(folder, environment, budgets_file=budgets) as serve:
        assert len(serve.wait_ready(180).json(LARGE)["rows"]) == SESSIONS
        process = psutil.Process(serve.pid)
        process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + CAP_BYTES,) * 2)
        yield serve


def asking(serve, path):
    """A client that has sent its request, and reads nothing yet."""
    client = socket.create_connection(("127.0.0.1", serve.port), timeout=60)
    client.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return client


def cpu_seconds(serve):
    return sum(psutil.Process(serve.pid).cpu_times()[:2])


def test_clients_that_do_not_read_are_refused_or_dropped_while_the_probes_answer(serve):
    with ExitStack() as sockets, ThreadPoolExecutor(100) as threads:
        clients = [sockets.enter_context(asking(serve, LARGE)) for _ in range(100)]
        statuses = [threads.submit(client.recv, 12) for client in clients]
        while not all(status.done() for status in statuses):
            assert [serve.get(path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
        statuses = [status.result() for status in statuses]
        assert set(statuses) == {b"HTTP/1.1 200", b"HTTP/1.1 503"}
        assert serve.metric("serve_refused_total") == statuses.count(b"HTTP/1.1 503") > 80

        def is_sending_to_nobody():
            ports = {
                client.getsockname()[1]
                for client, status in zip(clients, statuses, strict=True)
                if b"200" in status
            }
            return not any(
                one.raddr and one.raddr.port in ports for one in psutil.Process(serve.pid).net_connections()
            )

        wait_for(is_sending_to_nobody, "it to hang up on those that do not read")
        assert len(serve.json(LARGE)["rows"]) == SESSIONS
    assert "Traceback" not in serve.log()


def test_the_questions_of_clients_that_hang_up_are_stopped(serve):
    before = cpu_seconds(serve)
    assert serve.request(f"{LARGE}&format=csv")[0] == 200
    one_answer = cpu_seconds(serve) - before
    before = cpu_seconds(serve)
    for _ in range(24):
        with asking(serve, f"{LARGE}&format=csv"):
            serve.get("/healthz")  # by now it has taken up the question
    assert serve.request(f"{LARGE}&format=csv")[0] == 200
    assert cpu_seconds(serve) - before < 5 * one_answer
    assert serve.json("/api/usage")["freshness"]["problem"] is None and "Traceback" not in serve.log()
