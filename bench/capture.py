"""What capture adds to a call of OpenAI's SDK, beside what OpenTelemetry's OpenAI instrumentation adds.

The reply comes from memory, below httpx2's stock transport, so that no network's noise hides the difference.
Each round times a few calls with neither, with capture and with OpenTelemetry, in a new order, in the same
process. A figure is the median of the rounds' differences, in the calling thread's CPU time: both send
from other threads. Capture's includes opening and ending a turn around each round's calls.
Records go to a local broker; spans go to the batch processor and an exporter that discards them.
The target is set against OpenTelemetry at its cheapest, with spans and no metrics.
"""

import gc
import itertools
import json
import random
import statistics
import time
from contextlib import contextmanager, nullcontext

import httpcore2
import httpx2
import openai
from openai._base_client import BaseClient
from openai.resources.chat import Completions
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from bench import harness
from tests.support.stand_in import Reply, model, wire
from turnstream import Emitter
from turnstream.errors import TurnstreamError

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
BARE, CAPTURE = "call alone, µs", "capture adds, µs"
SPANS, METRICS = "OpenTelemetry's spans add, µs", "with its metrics, µs"


class Counting(SpanExporter):
    spans = 0

    def export(self, spans):
        self.spans += len(spans)
        return SpanExportResult.SUCCESS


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


def instrumented(**providers):
    instrumentor = OpenAIInstrumentor()
    if instrumentor.is_instrumented_by_opentelemetry:
        instrumentor.uninstrument()
    instrumentor.instrument(**providers)
    return methods()


def measure(bench):
    exporter, tracing, bare = Counting(), TracerProvider(), methods()
    tracing.add_span_processor(BatchSpanProcessor(exporter))
    traced = instrumented(tracer_provider=tracing)
    metered = instrumented(tracer_provider=tracing, meter_provider=MeterProvider([InMemoryMetricReader()]))
    calls = 0
    with bench.app() as app, Emitter(brokers=bench.brokers, app_id=app.id) as emitter:
        ways = {
            BARE: (bare, nullcontext),
            SPANS: (traced, nullcontext),
            METRICS: (metered, nullcontext),
            CAPTURE: (methods()[:-1] + bare[-1:], lambda: emitter.turn(session_id="s")),
        }
        for case in bench.options.only:
            asked, chunks, count = CASES[case]
            call, order, times = caller(asked, chunks), random.Random(1), {way: [] for way in ways}
            for _ in range(bench.options.rounds):
                with without_collections():
                    for way in order.sample(list(ways), len(ways)):
                        times[way].append(1e6 * seconds(call, count, *ways[way]))
            calls += count * bench.options.rounds
            report(bench.report, case, times)
        tracing.force_flush()
        emitter.flush(60)
        if (exporter.spans, emitter.delivered) != (
            2 * calls,
            calls + len(bench.options.only) * bench.options.rounds,
        ):
            raise TurnstreamError(
                f"{calls} calls gave {exporter.spans} spans and {emitter.delivered} records"
            )


def report(into, case, times):
    added = {
        way: statistics.median(one - bare for one, bare in zip(times[way], times[BARE], strict=True))
        for way in (CAPTURE, SPANS, METRICS)
    }
    into.add(case, {BARE: statistics.median(times[BARE]), **added})
    share = added[CAPTURE] / added[SPANS] if added[SPANS] > 0 else float("inf")
    into.target(
        f"{case}: capture's cost as a share of the spans'", share, "at most", 1 if case == "large" else 0.5
    )


if __name__ == "__main__":
    harness.main(__doc__, measure, CASES, rounds=150)
