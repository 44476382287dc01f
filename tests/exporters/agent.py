"""An agent that knows nothing of Turnstream's code: `agent.py TAG INSTRUMENTATION...`."""

import sys
from importlib import import_module

from openai import OpenAI
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

tag, *instrumentations = sys.argv[1:]
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
for module in instrumentations:
    import_module(module).OpenAIInstrumentor().instrument()

client = OpenAI()
prompt = f"PRIVATE-CONTENT #{tag}#"
request = {"model": "gpt-4.1-mini", "messages": [{"role": "user", "content": prompt}]}
attributes = {"session.id": tag, "turnstream.observation_count": 4}
with trace.get_tracer("agent").start_as_current_span(prompt, attributes=attributes):
    client.chat.completions.create(**request)
    list(client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True}))
    client.responses.create(model="gpt-4.1-mini", input=prompt)
    client.embeddings.create(model="text-embedding-3-small", input=prompt)
provider.shutdown()
