"""The calls that capture is timed on. As a program, it times a round for each case that it reads.

It uses only what every release has, so that it can run on an older checkout.
"""

import gc
import itertools
import json
import random
import sys
import time
from contextlib import contextmanager, nullcontext

import httpcore2
import httpx2
import openai
from openai._base_client import BaseClient
from openai.resources.chat import Completions

import turnstream
from tests.support.stand_in import Reply, model, wire

SHORT = [{"role": "user", "content": "What is the weather in Paris?"}]
LONG = [{"role": "user", "content": "A line of a long document.\n" * 185}] * 200
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
# The request, the reply's chunks, and the calls in a round.
CASES = {
    "plain": ({"messages": SHORT}, 20, 10),
    "stream": ({"messages": SHORT, **STREAMED}, 1000, 1),
    "large": ({"messages": LONG}, 20, 1),
}
# Capture wraps the first three, and OpenTelemetry the last.
PATCHED = [
    (httpx2.HTTPTransport, "handle_request"),
    (httpx2.Client, "_send_single_request"),
    (BaseClient, "_build_request"),
    (Completions, "create"),
]


class MemoryPool:
    """Stands where httpx2's pool of connections would be."""

    def __init__(self, asked, chunks):
        request = wire.read_request("/chat/completions", {}, json.dumps({"model": "gpt-5", **asked}).encode())
        self._headers, self._parts = wire.encode(model.answer(request, Reply(chunks=chunks), 1))
        self._numbers = itertools.count(1)
        if not request.streamed:  # a short reply arrives in one read
            self._parts = [b"".join(self._parts)]

    def handle_request(self, _):
        id = b"reply-%d" % next(self._numbers)  # a reply that came again would count once
        parts = [part.replace(b"reply-1", id) for part in self._parts]
        return httpcore2.Response(200, headers=self._headers, content=iter(parts))


def caller(asked, chunks):
    transport = httpx2.HTTPTransport()
    transport._pool = MemoryPool(asked, chunks)
    client = openai.OpenAI(
        base_url="http://127.0.0.1", api_key="none", http_client=httpx2.Client(transport=transport)
    )

    def call():
        reply = client.chat.completions.create(model="gpt-5", **asked)
        for _ in reply if "stream" in asked else ():
            pass

    return call


def methods():
    return [(owner, name, vars(owner)[name]) for owner, name in PATCHED]


def seconds(call, count, installed, around):
    for owner, name, method in installed:
        setattr(owner, name, method)
    started = time.thread_time()
    with around():
        for _ in range(count):
            call()
    return (time.thread_time() - started) / count


@contextmanager
def without_collections():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def time_rounds(brokers, app_id):
    """Prints where its Turnstream is, then the µs that capture adds in each round, then what it delivered."""
    bare, order = methods(), random.Random(1)
    calls = {case: caller(asked, chunks) for case, (asked, chunks, _) in CASES.items()}
    with turnstream.Emitter(brokers=brokers, app_id=app_id) as emitter:
        ways = [(bare, nullcontext), (methods(), lambda: emitter.turn(session_id="s"))]
        print(turnstream.__file__, flush=True)
        for case in map(str.strip, sys.stdin):
            seconds(calls[case], CASES[case][2], *ways[0])  # the other process has emptied the caches
            with without_collections():
                took = {at: seconds(calls[case], CASES[case][2], *ways[at]) for at in order.sample([0, 1], 2)}
            print(1e6 * (took[1] - took[0]), flush=True)
        emitter.flush(60)
        print(emitter.delivered, flush=True)


if __name__ == "__main__":
    time_rounds(*sys.argv[1:])
