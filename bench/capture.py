"""What capture adds to a call of OpenAI's SDK, beside what OpenTelemetry's OpenAI instrumentation adds.

The reply comes from memory, below httpx2's stock transport, so that no network's noise hides the difference.
Each round times a few calls with neither, with capture and with OpenTelemetry, in a new order, in the same
process. A figure is the median of the rounds' differences, in the calling thread's CPU time: both send
from other threads. Capture's includes opening and ending a turn around each round's calls.
Records go to a local broker; spans go to the batch processor and an exporter that discards them.
The target is set against OpenTelemetry at its cheapest, with spans and no metrics.
"""

import random
import statistics
from contextlib import nullcontext

from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from bench import harness
from bench.capture_calls import CASES, caller, methods, seconds, without_collections
from turnstream import Emitter
from turnstream.errors import TurnstreamError

BARE, CAPTURE = "call alone, µs", "capture adds, µs"
SPANS, METRICS = "OpenTelemetry's spans add, µs", "with its metrics, µs"


class Counting(SpanExporter):
    spans = 0

    def export(self, spans):
        self.spans += len(spans)
        return SpanExportResult.SUCCESS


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
    into.target(f"{case}: capture over spans", share, "at most", 1 if case == "large" else 0.5)


if __name__ == "__main__":
    harness.main(__doc__, measure, CASES, rounds=150)
