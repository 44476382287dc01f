// An agent on the Vercel AI SDK that knows nothing of Turnstream's code: `node agent.js TAG INTEGRATION`.

import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import * as integrations from "@ai-sdk/otel";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { embed, generateText, registerTelemetry, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [tag, integration] = process.argv.slice(2);
const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] });
provider.register();
registerTelemetry(new integrations[integration]());

const prompt = `PRIVATE-CONTENT #${tag}#`;
const weather = tool({ inputSchema: z.object({ city: z.string() }), execute: async () => prompt });
const attributes = { "session.id": tag, "turnstream.observation_count": 5 };
await trace.getTracer("agent").startActiveSpan(prompt, { attributes }, async (span) => {
  await generateText({ model: openai.chat("gpt-4.1-mini"), prompt, tools: { weather }, stopWhen: stepCountIs(2) });
  await streamText({ model: anthropic("claude-sonnet-4-5"), prompt }).consumeStream();
  await generateText({ model: openai.responses("gpt-4.1-mini"), prompt });
  await embed({ model: openai.embedding("text-embedding-3-small"), value: prompt });
  span.end();
});
await provider.shutdown();
