"""The examples on the gateway's pages."""

import json
import re
import subprocess
from pathlib import Path

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.otlp import chat
from tests.unit.traces.reading import records_of_files, summarize

DOCS = Path(__file__).parents[3] / "docs"


def example(page, language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[number]


def test_posting_events_and_replies(environment, gateways):
    gateway = gateways(environment).wait_ready()
    for number, start in enumerate((b'{"accepted"', b'{"replies"')):
        script = example("reference/gateway.md", "sh", number).replace(
            "http://127.0.0.1:4318", f"--noproxy '*' --retry 9 {gateway.url}"
        )
        printed = subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout
        shown = example("reference/gateway.md", "json", number)
        assert json.loads(printed[printed.rindex(start) :]) == json.loads(shown)


def test_a_root_with_a_count():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("agent")
    calls = "[tracer.start_span('chat', attributes=chat(100, 10)).end() for _ in range(2)]"
    exec(example("reference/traces.md", "python").replace("...", calls), {"tracer": tracer, "chat": chat})
    records, _ = records_of_files(encode_spans(exporter.get_finished_spans()).SerializeToString())
    [summary] = summarize(records)
    assert (summary.session_id, summary.labels, summary.usage.input_tokens) == (
        "s-1",
        {"customer": "acme"},
        200,
    )
