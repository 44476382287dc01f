"""The local stack, and the tools that other tests rely on to observe and disturb it."""

import asyncio
import os
import select
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
import redis
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from temporalio.client import Client

from tests.support.processes import frozen
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for
from turnstream.errors import TurnstreamError
from turnstream.local import Kafka, Process, Stack, free_port, jars, jvm, program
from turnstream.local.cache import installed

PARENT = """
import pathlib, sys, time
from turnstream.local import Process
with Process("shell", ["sh", "-c", "sleep 600 & echo up; wait"], log=pathlib.Path(sys.argv[1])) as child:
    child.wait_until(child.output)
    print(child.pid, flush=True)
    time.sleep(600)
"""
WEB_SERVER = """
import os, time, prometheus_client
turns = prometheus_client.Counter("turnstream_turns", "", ["status"])
turns.labels("done").inc(int(os.environ["TURNSTREAM_GRACE_SECONDS"]))
turns.labels("failed").inc()
prometheus_client.start_http_server(int(os.environ["TURNSTREAM_WEB_PORT"]), "127.0.0.1")
time.sleep(600)
"""


def create_topic(config, topic):
    admin = AdminClient(config)
    admin.create_topics([NewTopic(topic, 1)])[topic].result(60)


def commit(config, topic, value):
    producer = Producer({**config, "transactional.id": topic})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, value)
    producer.commit_transaction(60)


def first_value(config, topic):
    consumer = Consumer({**config, "group.id": topic, "enable.auto.commit": False})
    try:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return wait_for(lambda: consumer.poll(0.2), f"a record in {topic}").value()
    finally:
        consumer.close()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=30)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_the_stack_listens_on_loopback_and_keeps_its_data_through_a_kill(tmp_path):
    async def start_workflow(address):
        client = await Client.connect(address)
        await client.start_workflow("Kept", id="kept", task_queue="nobody")

    async def workflow_type(address):
        client = await Client.connect(address)
        return (await client.get_workflow_handle("kept").describe()).workflow_type

    with Stack(tmp_path / "a földer") as stack:
        settings = stack.environment()
        config = {"bootstrap.servers": settings["TURNSTREAM_BROKERS"]}
        create_topic(config, "kept")
        commit(config, "kept", b"record")
        # Until its marker is written: a lone broker killed before that may never write it.
        assert first_value(config, "kept") == b"record"
        redis.from_url(settings["TURNSTREAM_REDIS_URL"]).set("kept", "value")
        asyncio.run(start_workflow(settings["TURNSTREAM_TEMPORAL_HOST"]))

        stack.kill()
        stack.start()

        assert first_value(config, "kept") == b"record"
        assert redis.from_url(settings["TURNSTREAM_REDIS_URL"]).get("kept") == b"value"
        assert asyncio.run(workflow_type(settings["TURNSTREAM_TEMPORAL_HOST"])) == "Kept"
        servers = [psutil.Process(server.pid) for server in (stack.kafka, stack.temporal, stack.redis)]
        sockets = [connection for server in servers for connection in server.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert not any(map(is_alive, servers))


@pytest.mark.chaos
def test_three_brokers_commit_with_one_of_them_dead(tmp_path):
    with Kafka(tmp_path, brokers=3) as cluster:
        config = {"bootstrap.servers": cluster.address}
        create_topic(config, "replicated")
        commit(config, "replicated", b"before")
        cluster.nodes[0].kill()
        commit(config, "replicated", b"after")
        assert first_value(config, "replicated") == b"before"


def test_a_broker_takes_a_scram_listener_and_advertises_a_proxy(tmp_path):
    secure, port = f"127.0.0.1:{free_port()}", free_port()
    properties = {
        "listeners": f"SECURE://{secure}",
        "advertised.listeners": f"SECURE://{secure}",
        "listener.security.protocol.map": "SECURE:SASL_PLAINTEXT",
        "listener.name.secure.sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.secure.scram-sha-256.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
    }
    user = ["--add-scram", "SCRAM-SHA-256=[name=ada,password=example]"]
    login = {
        "bootstrap.servers": secure,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "SCRAM-SHA-256",
        "sasl.username": "ada",
        "sasl.password": "example",
    }
    with (
        Kafka(tmp_path, properties=properties, format_arguments=user, advertised_port=port) as kafka,
        Proxy(kafka.address, port) as proxy,
    ):
        create_topic(login, "proxied")
        lost_reply = proxy.cut(lambda data: b"payload" in data, reply=True)
        commit({"bootstrap.servers": kafka.address}, "proxied", b"payload")
        assert lost_reply.fired.is_set()
        assert first_value(login, "proxied") == b"payload"


def test_a_misconfigured_broker_fails_in_one_line_that_names_the_cause(tmp_path):
    with pytest.raises(TurnstreamError, match=r"Kafka broker 1 .*num\.io\.threads") as failure:
        Kafka(tmp_path, properties={"num.io.threads": "many"}).start()
    assert "\n" not in str(failure.value)


def test_a_stack_with_a_port_taken_says_so_and_leaves_nothing_running(tmp_path):
    stack = Stack(tmp_path)
    taken = ("127.0.0.1", int(stack.redis.address.split(":")[1]))
    with socket.create_server(taken), pytest.raises(TurnstreamError, match=r"Redis exited.*port"):
        stack.start()
    assert not any(server.is_running() for server in (stack.redis, stack.temporal, *stack.kafka.nodes))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_descendant_outlives_the_parent_even_if_frozen(tmp_path, ending):
    # A shell's background jobs inherit an ignored SIGINT.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + PARENT
    with Process(
        "parent", [sys.executable, "-c", script, tmp_path / "child"], log=tmp_path / "log"
    ) as parent:
        child = int(wait_for(parent.output, "the child's id"))
        descendants = psutil.Process(parent.pid).children(recursive=True)
        assert len(descendants) == 3  # The watchdog, the shell and its sleep.
        with frozen(child):
            os.kill(parent.pid, ending)
            wait_for(lambda: not any(map(is_alive, descendants)), "the descendants to end", timeout=10)


def test_a_process_that_ignores_sigterm_is_killed(tmp_path):
    with Process("deaf", ["sh", "-c", "trap '' TERM; echo up; sleep 600"], log=tmp_path / "log") as process:
        process.wait_until(process.output)
        assert process.stop(timeout=0.1) == -signal.SIGKILL


def test_another_process_is_not_given_a_port_claimed_here():
    claimed = free_port()
    script = (
        "from turnstream.local import ports;"
        f"ports._untried = iter([{claimed}, *ports._untried]); print(ports.free_port())"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) != claimed


def test_an_interrupted_install_is_redone_from_nothing(empty_cache):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        installed("things/one", "a thing", interrupted)
    folder = installed("things/one", "a thing", lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]


def test_concurrent_callers_install_once(empty_cache, capsys):
    installs = []

    def install(folder):
        installs.append(folder)
        wait_for(lambda: "Waiting" in capsys.readouterr().err, "the other caller to queue")

    with ThreadPoolExecutor() as pool:
        folders = list(pool.map(lambda _: installed("things/one", "a thing", install), range(2)))
    assert folders == installs * 2


@pytest.mark.parametrize(("version", "accepted"), [("1.8", False), ("11", False), ("17", True), ("25", True)])
def test_only_java_17_or_later_is_taken_from_the_path(tmp_path, monkeypatch, version, accepted):
    shim = tmp_path / "java"
    shim.write_text(f"#!/bin/sh\nprintf 'java.home = /jdk\\njava.specification.version = {version}\\n' >&2")
    shim.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(jvm, "conda_program", lambda *_: tmp_path / "installed")
    assert program("java") == shim
    assert (str(jvm.java()) == "/jdk/bin/java") == accepted


def test_malformed_coordinates_are_refused():
    with pytest.raises(TurnstreamError, match="group:artifact:version"):
        jars("org.apache.kafka:kafka-tools")


def test_a_worker_is_configured_measured_and_restarted(workers):
    worker = workers({}, command=[sys.executable, "-c", WEB_SERVER], grace_seconds=2).wait_ready()
    assert (worker.metric("turns_total"), worker.metric("turns_total", status="done")) == (3, 2)
    assert worker.stop() == -signal.SIGTERM
    assert worker.start().wait_ready().is_running()


def test_waiting_for_a_worker_that_exited_fails_with_its_last_words(workers):
    with pytest.raises(TurnstreamError, match=r"code 1 .*no brokers"):
        workers({}, command=[sys.executable, "-c", "exit('no brokers')"]).wait_ready()


def test_the_proxy_delays_requests_side_by_side(redis_server):
    with Proxy(redis_server.address, delay=0.25) as proxy, connect(proxy.address) as client:
        seen = []
        proxy.drop(seen.append)  # Never matches; it shows that each request was read by itself.
        started = time.monotonic()
        for count in range(1, 11):
            client.sendall(b"PING\r\n")
            wait_for(lambda count=count: len(seen) == count, "the proxy to read")
        assert client.makefile("rb").read(70) == b"+PONG\r\n" * 10
        assert 0.5 <= time.monotonic() - started < 10 * 0.25


def test_the_proxy_holds_a_reply_until_released(redis_server):
    with Proxy(redis_server.address) as proxy, connect(proxy.address) as client:
        fault = proxy.hold(lambda data: b"held" in data, reply=True)
        client.sendall(b"SET held 1\r\n")
        assert fault.fired.wait(30)
        assert redis.from_url(redis_server.url).get("held") == b"1"
        assert not select.select([client], [], [], 0)[0]
        fault.release()
        assert client.recv(99) == b"+OK\r\n"


@pytest.mark.parametrize("action", ["drop", "cut"])
def test_the_proxy_loses_only_the_first_matching_request(redis_server, action):
    with Proxy(redis_server.address) as proxy:
        getattr(proxy, action)(lambda data: b"INCR" in data)
        replies = []
        for _ in range(2):
            with connect(proxy.address) as client:
                client.sendall(f"INCR {action}\r\n".encode())
                client.shutdown(socket.SHUT_WR)
                replies.append(client.recv(99))
        assert replies == [b"", b":1\r\n"]
