// Prints the CPU microseconds of a call in each round: alone, in a context, in a turn, and with OpenTelemetry.
const { AsyncLocalStorage } = require("node:async_hooks");
const { randomInt } = require("node:crypto");
const channels = require("node:diagnostics_channel");
const { readFileSync } = require("node:fs");
const { dirname } = require("node:path");
const { Duplex } = require("node:stream");
const { context, metrics, trace } = require("@opentelemetry/api");
const { AsyncLocalStorageContextManager } = require("@opentelemetry/context-async-hooks");
const { OTLPTraceExporter } = require("@opentelemetry/exporter-trace-otlp-http");
const { OpenAIInstrumentation } = require("@opentelemetry/instrumentation-openai");
const { BatchSpanProcessor, TracerProvider } = require("@opentelemetry/sdk-trace");

const { asked, parts, rounds, turns, calls } = JSON.parse(readFileSync(0));
const WARMING_ROUNDS = Math.ceil(rounds / 4);

const exporter = new OTLPTraceExporter({ url: `${process.env.TURNSTREAM_URL}/v1/traces` });
const tracing = new TracerProvider({ spanProcessors: [new BatchSpanProcessor({ exporter })] });
const contexts = new AsyncLocalStorageContextManager();
context.setGlobalContextManager(contexts);
const instrumentation = new OpenAIInstrumentation();
instrumentation.setTracerProvider(tracing);
instrumentation.setMeterProvider(metrics.getMeterProvider()); // which records nothing

// The client's hooks cost something outside a turn too, so the other ways must run without them.
const { subscribe, unsubscribe } = channels;
const subscriptions = [];
const bareFetch = fetch;
channels.subscribe = (...subscription) => subscriptions.push(subscription);
const { Emitter } = require("turnstream-client");
channels.subscribe = subscribe;
const { scope } = require(`${dirname(require.resolve("turnstream-client"))}/scope.js`);
const { OpenAI } = require("openai");

let spans = 0;
const exportSpans = exporter.export.bind(exporter);
exporter.export = (some, done) => {
  spans += some.length;
  exportSpans(some, done);
};

// A socket in memory, under the real `fetch`. Each part arrives by itself, as a model's events do.
const bytes = parts.map((part) => Buffer.from(part));
let replies = 0;
const withNewId = (part) => Buffer.from(part.replace("reply-1", String(++replies).padStart(7, "0")));

function connect(_, connected) {
  const send = (index) => {
    socket.push(index ? bytes[index] : withNewId(parts[0]));
    if (index + 1 < bytes.length) setImmediate(send, index + 1);
  };
  const socket = new Duplex({
    read() {},
    write(chunk, _encoding, written) {
      if (chunk.at(-1) === "}".charCodeAt(0)) setImmediate(send, 0);
      written();
    },
  });
  setImmediate(connected, null, socket);
}

function dispatcher() {
  new Response(); // which loads `fetch`, and so its dispatcher
  const known = Object.getOwnPropertySymbols(globalThis).filter((key) => /undici.globalDisp/.test(key.description));
  const Agent = known.map((key) => globalThis[key].constructor).find((kind) => kind.name === "Agent");
  return new Agent({ connect });
}

const client = new OpenAI({ baseURL: "http://127.0.0.1/v1", apiKey: "none", fetchOptions: { dispatcher: dispatcher() } });
const emitter = new Emitter();
const tracer = tracing.getTracer("agent");
const storage = new AsyncLocalStorage();

async function work() {
  for (let made = 0; made < calls; made++) {
    const reply = await client.chat.completions.create(asked);
    if (asked.stream) for await (const _ of reply);
  }
}

async function traced() {
  const root = tracer.startSpan("turn");
  await context.with(trace.setSpan(context.active(), root), work);
  root.end();
}

// How to run a turn, and how to deliver what it made.
const WAYS = {
  bare: [work, () => {}],
  context: [() => storage.run({}, work), () => {}],
  turnstream: [() => emitter.turn({ sessionId: "s" }, work), () => emitter.flush(60)],
  opentelemetry: [traced, () => tracing.forceFlush()],
};

function switchTo(way) {
  // On older Nodes, a storage that has been used slows every promise until it is disabled.
  for (const one of [scope, contexts, storage]) one.disable();
  way === "opentelemetry" ? instrumentation.enable() : instrumentation.disable();
  client.fetch = way === "turnstream" ? fetch : bareFetch;
  for (const one of subscriptions) unsubscribe(...one);
  if (way === "turnstream") for (const one of subscriptions) subscribe(...one);
}

async function time(way) {
  switchTo(way);
  const [turn, flush] = WAYS[way];
  const before = process.cpuUsage();
  for (let run = 0; run < turns; run++) await turn();
  await flush();
  const { user, system } = process.cpuUsage(before);
  return (user + system) / turns / calls;
}

async function main() {
  const ways = Object.keys(WAYS);
  const times = Object.fromEntries(ways.map((way) => [way, []]));
  for (let round = -WARMING_ROUNDS; round < rounds; round++) {
    // A new order, since each way leaves its garbage to the next.
    for (let left = ways.length; left; left--) ways.push(...ways.splice(randomInt(left), 1));
    for (const way of ways) {
      const taken = await time(way);
      if (round >= 0) times[way].push(taken);
    }
  }
  const expected = (rounds + WARMING_ROUNDS) * turns * (calls + 1);
  if (spans !== expected || emitter.delivered !== expected) {
    throw new Error(`expected ${expected} of each, got ${spans} spans and ${emitter.delivered} records`);
  }
  console.log(JSON.stringify(times));
}

const awake = setInterval(() => {}, 1000);
main().finally(() => clearInterval(awake));
