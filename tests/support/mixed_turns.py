"""A seeded mix of concurrent turns of several customers, which reach their models in many ways."""

import contextvars
import json
import multiprocessing
import queue
import random
import shlex
import subprocess
import threading
import urllib.request
from collections import defaultdict
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import httpx
from websockets.sync.client import connect

from tests.support.handed_work import added, call_model, chat
from tests.support.recorded import at_least, totals
from tests.support.stand_in.sockets import socket_of
from turnstream import Emitter, current_turn

_AT_ONCE = 40
CURL = ["curl", "-s", "--noproxy", "*", "-H", "content-type: application/json", "-d"]


class Ways:
    """Each method takes the tag under which the stand-in files what it serves."""

    ORDINARY = ("git", "pool_without_model", "browser", "beside_another_request")
    OWN = ("direct", "thread_queue")
    IN_A_CHILD = ("pool", "carrier")
    UNREAD = (
        "urllib",
        "websocket",
        "grpc",
        "agent_program",
        "unknown_path",
        "batched_queue",
        "only_a_program",
    )

    def __init__(self, stack, emitter, provider, folder):
        self._emitter, self._url = emitter, provider.url
        self._socket_url = stack.enter_context(socket_of(provider))
        self._pool = stack.enter_context(ProcessPoolExecutor(2, multiprocessing.get_context("spawn")))
        self._channel = stack.enter_context(self._grpc_channel())
        self._http = stack.enter_context(httpx.Client(verify=False, trust_env=False))
        self._jobs, self._batches, self._has_consumers = queue.Queue(), queue.Queue(), threading.Lock()
        self._elsewhere = stack.enter_context(ThreadPoolExecutor(2))
        for jobs in (self._jobs, self._batches):
            stack.callback(jobs.put, None)
        self._folder = folder
        for name in ("claude", "tool"):
            (folder / name).write_text(
                f'#!/bin/sh\nexec {shlex.join(CURL)} "$1" {self._url}/chat/completions\n'
            )
            (folder / name).chmod(0o755)

    def direct(self, tag):
        call_model(self._url, tag)

    def git(self, _):
        subprocess.run(["git", "rev-parse", "--sq-quote", "x"], check=True, capture_output=True)

    def pool_without_model(self, tag):
        self._pool.submit(json.dumps, tag).result()

    def browser(self, _):
        with connect(f"{self._socket_url}/api/realtime", proxy=None) as socket:
            socket.send('{"type": "token"}')

    def beside_another_request(self, _):
        contextvars.Context().run(self._elsewhere.submit, self.direct, "nobody").result()

    def pool(self, tag):
        self._pool.submit(call_model, self._url, f"{tag}.child").result()

    def carrier(self, tag):
        def remote(carrier):
            with self._emitter.turn(parent=carrier):
                self.direct(f"{tag}.child")

        contextvars.Context().run(self._elsewhere.submit, remote, current_turn().carrier()).result()

    def thread_queue(self, tag):
        self._through(self._jobs, tag)

    def batched_queue(self, tag):
        self._through(self._batches, tag)

    def urllib(self, tag):
        body, headers = json.dumps(chat(tag)).encode(), {"content-type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(f"{self._url}/chat/completions", body, headers)).close()

    def websocket(self, tag):
        with connect(f"{self._socket_url}/responses", proxy=None) as socket:
            socket.send(json.dumps({"type": "response.create", "model": "m", "input": f"#{tag}#"}))
            socket.recv()

    def grpc(self, tag):
        self._channel.unary_unary("/xai_api.Chat/GetCompletion")(tag.encode())

    def unknown_path(self, tag):
        self._http.post(f"{self._url}/completions/new", json={"model": "m", "prompt": f"#{tag}#"})

    def agent_program(self, tag, name="claude"):
        subprocess.run([self._folder / name, json.dumps(chat(tag))], check=True, capture_output=True)

    def only_a_program(self, tag):
        self.agent_program(tag, "tool")

    def _through(self, jobs, tag):
        if self._has_consumers.acquire(blocking=False):  # on first use, within some turn
            for one, most in (self._jobs, 1), (self._batches, 3):
                threading.Thread(target=self._consume, args=[one, most], daemon=True).start()
        jobs.put((tag, done := Future()))
        done.result(120)

    def _consume(self, jobs, most):
        while job := jobs.get():
            batch = [job]
            while len(batch) < most and not jobs.empty():
                batch.append(jobs.get())
            for tag, _ in batch:
                self.direct(tag)
            for _, done in batch:
                jobs.task_done()
                done.set_result(None)

    @contextmanager
    def _grpc_channel(self):
        reply = grpc.unary_unary_rpc_method_handler(
            lambda tag, _: call_model(self._url, tag.decode()).encode()
        )
        handlers = [grpc.method_handlers_generic_handler("xai_api.Chat", {"GetCompletion": reply})]
        server = grpc.server(ThreadPoolExecutor(4), handlers)
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            yield channel
        server.stop(0).wait()


def check_mix(kind, turns, app, provider, folder):
    """Runs the turns, and checks each figure against what the stand-in served."""
    chance = random.Random(20)
    readable = (*kind.ORDINARY, *kind.OWN, *kind.IN_A_CHILD)
    plans = {}
    for number in range(turns):
        plan = [chance.choice(readable) for _ in range(chance.randint(1, 3))]
        if number % 3 == 0:
            plan.insert(chance.randint(0, len(plan)), kind.UNREAD[number // 3 % len(kind.UNREAD)])
        # Beside calls that were seen, an unknown program cannot be known to call a model.
        plans[f"t{number}"] = ["git", "only_a_program"] if "only_a_program" in plan else plan

    def run(job):
        with emitter.turn(session_id=job, runtime_job_id=job, labels={"customer": f"c{int(job[1:]) % 7}"}):
            for way in plans[job]:
                getattr(ways, way)(job)

    with ExitStack() as stack:
        emitter = stack.enter_context(Emitter(**app.arguments, providers={"127.0.0.1": "openai"}))
        ways = kind(stack, emitter, provider, folder)
        with ThreadPoolExecutor(_AT_ONCE) as requests:
            list(requests.map(run, plans))
        children = sum(way in kind.IN_A_CHILD for plan in plans.values() for way in plan)
        summaries = app.summaries(turns + children)
    families = defaultdict(list)
    for summary in summaries:
        families[summary.parent_job_id or summary.runtime_job_id].append(summary)
    assert families.keys() == plans.keys()
    unclear = 0
    for job, plan in plans.items():
        (own,) = (one for one in families[job] if one.runtime_job_id == job)
        below = [one for one in families[job] if one is not own]
        truth, has_count = provider.truth(job), app.events[job][-1].outcome.observation_count is not None
        assert {one.labels["customer"] for one in families[job]} == {f"c{int(job[1:]) % 7}"}
        assert all(bound <= right for bound, right in zip(at_least(own), truth[1:], strict=True)), plan
        assert not has_count or totals(own) == (truth if truth[0] else (None,) * 3), plan
        if not (has_count or set(plan) & set(kind.UNREAD)):
            assert "thread_queue" in plan, plan
            unclear += 1
        assert (added(below) or (0, 0, 0)) == provider.truth(f"{job}.child"), plan
    # A queue's item may be taken for a reply while the turn that started the consumer is open.
    assert unclear <= _AT_ONCE
