"""The Anthropic SDK's own spans, through OpenTelemetry's SDK, with and without an Emitter."""

import anthropic
import httpx2
import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.otlp import SECRET, counted
from tests.support.recorded import Recorded
from tests.support.stand_in import Reply, StandIn
from tests.unit.providers.records import message
from tests.unit.traces.reading import at_least, records_of_files, summarize

CLAUDE = "claude-sonnet-4-5"


class Traced:
    def __init__(self, **client):
        self._spans, provider = InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(self._spans))
        self._client = anthropic.Anthropic(
            api_key="none", open_telemetry={"tracer_provider": provider}, **client
        )
        self.span = provider.get_tracer("app").start_as_current_span

    def ask(self):
        self._client.beta.messages.create(
            model=CLAUDE, max_tokens=50, messages=[{"role": "user", "content": SECRET}]
        )

    def summaries(self):
        return summarize(
            records_of_files(encode_spans(self._spans.get_finished_spans()).SerializeToString())[0]
        )


def test_a_compaction_and_a_cache_write_of_an_hour():
    cache = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 1000}
    cache["cache_creation"] = {"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 0}
    own = {"input_tokens": 7000, "output_tokens": 20, **cache}
    compaction = {"type": "compaction", "input_tokens": 180_000, "output_tokens": 500}
    usage = own | {"iterations": [compaction, own | {"type": "message"}]}
    reply = httpx2.Response(200, json=message("msg_1") | {"model": CLAUDE, "usage": usage})
    app = Traced(http_client=httpx2.Client(transport=httpx2.MockTransport(lambda _: reply)))
    with app.span("answer", attributes=counted(1)):
        app.ask()
    (summary,) = app.summaries()
    assert (summary.usage.input_tokens, summary.usage.output_tokens) == (188_000, 520)
    assert 7000 * 3000 + 1000 * 6000 + 20 * 15_000 in [line.cost_at_least_nano_usd for line in summary.lines]


@pytest.mark.parametrize("calls_outside", [0, 1])
def test_each_call_is_counted_by_the_emitter_or_by_the_trace(calls_outside, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with (
        StandIn(decide=lambda _: Reply(input_tokens=1000, output_tokens=10)) as provider,
        Recorded() as emitter,
    ):
        app = Traced(base_url=provider.url)
        with app.span("answer", attributes=counted(1 + calls_outside)):
            with emitter.turn(session_id="s") as turn:
                app.ask()
            for _ in range(calls_outside):
                app.ask()
    assert emitter.summary(turn).usage.input_tokens == 1000
    assert list(map(at_least, app.summaries())) == [(1, 1000, 10)] * calls_outside
