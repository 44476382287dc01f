// A provider and a gateway on loopback. The tests in tests/typescript use the real gateway.
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/** The `fetch` of a client that was made before the import. */
export const earlyFetch = fetch;
/** While it is set, this answers in place of the network, as a cache or a mock would. */
export const standIn = { fetch: undefined };
globalThis.fetch = (...args) => (standIn.fetch ?? earlyFetch)(...args);

export const { Emitter, LimitExceeded } = await import("../dist/index.mjs");

export const ASKED = { method: "POST", body: '{"model":"m","messages":[{"role":"user","content":"hi"}]}' };
export const REPLY = '{"choices":[],"usage":{"prompt_tokens":90,"completion_tokens":10}}';
export const EVENT = `data: {"choices":[{"delta":{"content":"é${"word ".repeat(200)}"}}]}\n\n`;

export async function until(condition) {
  const deadline = Date.now() + 30_000;
  while (!condition()) {
    if (Date.now() > deadline) throw new Error(`still not ${condition}`);
    await sleep(2);
  }
}

async function listen(handle) {
  const server = createServer(async (request, response) => handle(request, await text(request), response));
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { server, url: `http://127.0.0.1:${server.address().port}` };
}

/** A test, with servers and an Emitter of its own. `provide` and `intercept` can be replaced. */
export function scene(run, options) {
  return async () => {
    const it = { served: 0, replies: [], events: [], warnings: [], over: {} };
    it.provide = (response) => response.end(REPLY);
    const provider = await listen((request, _, response) => {
      it.served++;
      it.provide(response, request);
    });
    const gateway = await listen((request, body, response) => {
      if (it.intercept?.(response, body, request)) return;
      if (request.url === "/v1/alerts") return response.end(JSON.stringify({ over: it.over }));
      const items = JSON.parse(body);
      (request.url === "/v1/events" ? it.events : it.replies).push(...items);
      const replies = items.map(({ status }) => ({ observations: status === 429 ? 0 : 1, tokens: 100 }));
      response.end(JSON.stringify(items[0].request ? { replies } : { accepted: items.length, rejected: [] }));
    });
    it.provider = provider;
    it.gateway = gateway;
    it.url = `${provider.url}/v1/chat/completions`;
    it.emitter = new Emitter({ url: gateway.url, onWarning: (one) => it.warnings.push(one), ...options });
    it.turn = (work, more) => it.emitter.turn({ sessionId: "s", ...more }, work);
    it.call = async (through = fetch, init = {}) => (await through(it.url, { ...ASKED, ...init })).text();
    it.outcomes = async () => {
      await it.emitter.flush(30);
      return it.events.flatMap((one) => (one.outcome?.status ? [one.outcome] : []));
    };
    it.counts = async () => (await it.outcomes()).map((one) => one.observation_count);
    try {
      await run(it);
    } finally {
      standIn.fetch = undefined;
      await it.emitter.close(0);
      for (const { server } of [provider, gateway]) {
        server.close();
        server.closeAllConnections();
      }
    }
  };
}
