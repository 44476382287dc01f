"""The gateway and the assembly of traces. Requests hold 500 spans, and eight are in flight at a time.

protobuf, json: spans a second that a gateway acknowledges, against the events a second of a worker on the
usual load. A trace has ten spans: a root, and three steps with a model's span and a tool's, full of content.
assemble: a worker drains those spans, closes their traces and accounts for their turns.
long-trace, endless: peak RSS of a gateway and a worker for one trace of --long-spans, and for
--open-traces traces that have no root.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from bench import harness
from bench.checking import check_count
from bench.loads import Load
from bench.meter import MEMORY, SPEED, Meter, metered, speed_from_empty, warm_broker
from tests.support.cluster import Topics
from tests.support.gateway import Gateway
from tests.support.otlp import JSON, PROTOBUF, chat, counted, encoded, export, span, tool

WORKER, ASSEMBLE, LONG, ENDLESS = "worker", "assemble", "long-trace", "endless"
ENCODINGS = {"protobuf": PROTOBUF, "json": JSON}
SPANS, SPANS_PER_CPU, GATEWAY_MEMORY = "spans/s", "spans/CPU-s", "gateway's peak MB"
_REQUEST_SPANS = 500
_PATIENCE_SECONDS = 600
# The start of an id, which each request replaces with its own number.
_MARK = 0xFEEDC0DE
_REPLY_ID = "gen_ai.response.id"

_CALL = chat(1200, 80) | {
    "gen_ai.response.model": "gpt-4.1-mini-2025-04-14",
    _REPLY_ID: "chatcmpl-DaLYlqJDD4djXUGg9TjyClK9",
    "gen_ai.response.finish_reasons": ["tool_calls"],
    "gen_ai.usage.cache_read.input_tokens": 1024,
    "gen_ai.request.temperature": 0.2,
    "gen_ai.request.max_tokens": 4096,
    "server.address": "api.openai.com",
    "server.port": 443,
    "gen_ai.input.messages": "What is the weather like? " * 100,
    "gen_ai.output.messages": "It is raining. " * 20,
}
_TOOL = tool("weather") | {
    "gen_ai.tool.call.id": "call_w0eKlvnaE7S9",
    "gen_ai.tool.call.result": "rain " * 50,
}
_ROOT = {"gen_ai.operation.name": "invoke_agent", "session.id": "s-1", "turnstream.label.customer": "acme"}


def usual_spans():
    for trace in range(_MARK << 96, (_MARK << 96) + _REQUEST_SPANS // 10):
        for step in (2, 5, 8):
            yield span(step + 1, step, _CALL | {_REPLY_ID: f"{_CALL[_REPLY_ID]}{step}"}, trace=trace)
            yield span(step + 2, step, _TOOL, trace=trace)
            yield span(step, 1, {"gen_ai.operation.name": "agent_step"}, trace=trace)
        yield span(1, 0, _ROOT | counted(3), trace=trace)


def long_trace_spans():
    for number in range(_REQUEST_SPANS):
        attributes = _CALL if number % 10 == 0 else _TOOL if number % 10 == 1 else {}
        unnamed = attributes | {_REPLY_ID: None}  # or the requests would repeat each other's calls
        yield span((_MARK << 32) + number, 1, unnamed, during=(number, number + 1))


def rootless_spans():
    return (span(2, 1, _CALL, trace=(_MARK << 96) + number) for number in range(_REQUEST_SPANS))


def send(gateway, spans, total, media_type=PROTOBUF):
    template = encoded(export(spans), media_type)

    def spelled(number):
        return b"%08x" % number if media_type == JSON else number.to_bytes(4)

    pieces = template.split(spelled(_MARK))

    def post(number):
        return gateway.deliver("/v1/traces", spelled(number).join(pieces), media_type).status

    with ThreadPoolExecutor(8) as clients:
        statuses = list(clients.map(post, range(1, total // _REQUEST_SPANS + 1)))
    check_count("acknowledged requests", statuses.count(200), len(statuses))


@contextmanager
def metered_gateway(app):
    with Gateway(app.folder / "gateway", app.environment) as gateway, Meter(gateway) as meter:
        gateway.wait_ready().export(span(1, trace=2))  # which creates the topic
        yield meter


def span_rates(first, last, spans):
    cpu_seconds = max(last.cpu_seconds - first.cpu_seconds, 0.01)
    return {SPANS: spans / (last.at - first.at), SPANS_PER_CPU: spans / cpu_seconds}


def wait_for_metric(worker, count, name, **labels):
    def is_reached():
        time.sleep(0.05)  # a scrape costs the worker time
        return worker.metric(name, **labels) >= count

    worker.wait_until(is_reached, _PATIENCE_SECONDS)


def speed(bench, case, total):
    with bench.app() as app:
        with metered_gateway(app) as meter, bench.profiled(meter.process):
            first = meter.sample()
            send(meter.process, usual_spans(), total, ENCODINGS[case])
            bench.report.add(case, span_rates(first, meter.sample(), total) | {MEMORY: meter.peak_mb})
            check_count("spans", meter.process.metric("gateway_accepted_total"), total + 1)
        if case == "protobuf" and ASSEMBLE in bench.options.only:
            assemble(bench, app, total)


def assemble(bench, app, total):
    with app.worker(trace_quiet_seconds=0.001) as worker, Meter(worker) as meter, bench.profiled(worker):
        worker.wait_until(
            lambda: (
                worker.is_ready() and worker.metric("assigned_partitions", group=app.settings.assemble_group)
            )
        )
        first = meter.sample()
        wait_for_metric(worker, total // 10, "summaries_total")
        bench.report.add(ASSEMBLE, span_rates(first, meter.sample(), total) | {MEMORY: meter.peak_mb})
        check_count("exact totals", worker.metric("summaries_total", accounting="per_call_sum"), total // 10)


def long_trace(bench, total):
    with bench.app() as app, metered_gateway(app) as front, metered(app, trace_quiet_seconds=1) as meter:
        send(front.process, long_trace_spans(), total)
        front.process.export(span(1, 0, counted(total // 10)))
        wait_for_metric(meter.process, 1, "summaries_total")
        [summary] = Topics(app.environment).summaries(1)
        check_count(
            "input tokens of the long trace", summary["usage"]["input_tokens"] or 0, 1200 * total // 10
        )
        bench.report.add(LONG, {MEMORY: meter.peak_mb, GATEWAY_MEMORY: front.peak_mb})


def endless(bench, total):
    with bench.app() as app, metered_gateway(app) as front, metered(app) as meter:
        send(front.process, rootless_spans(), total)
        wait_for_metric(meter.process, total + 1, "spans_total", result="accepted")
        bench.report.add(ENDLESS, {MEMORY: meter.peak_mb, GATEWAY_MEMORY: front.peak_mb})


def measure(bench):
    options, report = bench.options, bench.report
    spans, long_spans, open_traces = (
        size - size % _REQUEST_SPANS for size in (options.spans, options.long_spans, options.open_traces)
    )
    cases = [
        case
        for case in ENCODINGS
        if case in options.only or (case == "protobuf" and ASSEMBLE in options.only)
    ]
    if cases:
        warm_broker(bench, load := Load(options.events, 5))
        report.add(WORKER, speed_from_empty(bench, load))
    for case in cases:
        speed(bench, case, spans)
        ratio = report.median(case, SPANS) / report.median(WORKER, SPEED)
        report.target(f"{case}: {SPANS}, over a worker's {SPEED}", ratio, "at least", 0.2)
    if LONG in options.only:
        long_trace(bench, long_spans)
    if ENDLESS in options.only:
        endless(bench, open_traces)
    for case in (LONG, ENDLESS):
        for figure in (MEMORY, GATEWAY_MEMORY):
            report.target(f"{case}: {figure}", report.median(case, figure), "under", options.cap_mb)


if __name__ == "__main__":
    harness.main(
        __doc__,
        measure,
        [*ENCODINGS, ASSEMBLE, LONG, ENDLESS],
        spans=300_000,
        events=500_000,
        long_spans=100_000,
        open_traces=1_000_000,
        cap_mb=500,
    )
