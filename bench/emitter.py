"""The Emitter's calls beside OpenTelemetry spans with the same data."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from anthropic.types import Message
from openai.types.chat import ChatCompletion
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from bench.harness import local_kafka
from bench.report import Report
from tests.support.cluster import Topics
from tests.unit.providers.records import CALLS, chat, message
from turnstream import Emitter

MEDIAN, TAIL, IMPORT = "p50 µs", "p99 µs", "ms"
CALLS_A_TURN = 20
LABELS = {"customer": "acme"}
METHOD = (
    "Each call is timed alone, in turns of 20 with the cases taking turns, against a local broker that "
    "acknowledges every record. Spans go to the batch processor and an exporter that discards them."
)


class Discard(SpanExporter):
    def export(self, spans):
        return SpanExportResult.SUCCESS


def cases(tracer):
    """By name: what makes a call's argument from an id, and the call."""

    def observing(format):
        return lambda turn, body: turn.observe(body, format=format, context_limit_tokens=200_000)

    def model_span(turn, body):
        usage = body["usage"]
        attributes = {
            "session.id": "s",
            "turn.id": turn.runtime_job_id,
            **LABELS,
            "gen_ai.response.id": body["id"],
            "gen_ai.response.model": body["model"],
            "gen_ai.response.finish_reason": body["stop_reason"],
            "gen_ai.usage.input_tokens": usage["input_tokens"],
            "gen_ai.usage.output_tokens": usage["output_tokens"],
            "gen_ai.usage.cache_read.input_tokens": usage["cache_read_input_tokens"],
            "gen_ai.usage.cache_creation.input_tokens": usage["cache_creation_input_tokens"],
            "context_limit_tokens": 200_000,
        }
        tracer.start_span("chat", attributes=attributes).end()

    def tool_call(turn, _):
        turn.tool_call(server="files", tool="read", outcome="ok", elapsed_millis=12)

    def tool_span(*_):
        attributes = {"server": "files", "tool": "read", "outcome": "ok", "elapsed_millis": 12}
        tracer.start_span("tool", attributes=attributes).end()

    return {
        **{f"observe {format}": (whole, observing(format)) for format, (whole, _) in CALLS.items()},
        "observe anthropic object": (lambda id: Message.construct(**message(id)), observing("anthropic")),
        "observe openai object": (lambda id: ChatCompletion.construct(**chat(id)), observing("openai-chat")),
        "model span": (message, model_span),
        "tool_call": (str, tool_call),
        "tool span": (str, tool_span),
    }


def measure(emitter, cases, calls):
    times = {case: [] for case in cases}
    inputs = {case: [make(f"id-{n}") for n in range(CALLS_A_TURN)] for case, (make, _) in cases.items()}
    for _ in range(max(1, calls // CALLS_A_TURN)):
        for case, (_, call) in cases.items():
            with emitter.turn(session_id="s", labels=LABELS) as turn:
                for argument in inputs[case]:
                    started = time.perf_counter_ns()
                    call(turn, argument)
                    times[case].append((time.perf_counter_ns() - started) / 1000)
        emitter.flush()  # a dropped record is cheaper than a sent one, so none may be
    return times


def import_millis(statement):
    code = f"import time; started = time.perf_counter(); {statement}; print(time.perf_counter() - started)"
    return 1000 * float(subprocess.check_output([sys.executable, "-c", code]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000, help="of each case in a run")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    report = Report(METHOD)
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(Discard()))
    timed = cases(provider.get_tracer("bench"))
    with tempfile.TemporaryDirectory() as folder, local_kafka(Path(folder)) as kafka:
        Topics({"TURNSTREAM_BROKERS": kafka.address, "TURNSTREAM_APP_ID": "bench"})
        with Emitter(brokers=kafka.address, app_id="bench") as emitter:
            for _ in range(options.runs):
                for case, times in measure(emitter, timed, options.calls).items():
                    tail = statistics.quantiles(times, n=100)[-1]
                    report.add(case, {MEDIAN: statistics.median(times), TAIL: tail})
    report.target("records dropped", sum(emitter.drops.values()), "at most", 0)
    slowest = max((one for one in timed if "observe" in one), key=lambda one: report.median(one, MEDIAN))
    for what, case, span, bound in (
        ("the slowest `observe`", slowest, "model span", 25),
        ("`tool_call`", "tool_call", "tool span", 10),
    ):
        report.target(f"{what}, µs", report.median(case, MEDIAN), "under", bound)
        report.target(f"{what}, times as fast as a span", report.ratio(span, case, MEDIAN), "at least", 2)
    for statement in ("import turnstream", "from turnstream import Emitter"):
        for _ in range(options.runs):
            report.add(statement, {IMPORT: import_millis(statement)})
        report.target(f"`{statement}`, ms", report.median(statement, IMPORT), "under", 200)
    report.show()
    return not report.is_met


if __name__ == "__main__":
    sys.exit(main())
