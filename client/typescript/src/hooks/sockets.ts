/** Ways to reach a model whose replies are not read: `node:http`, HTTP/2 and WebSockets. */

import { subscribe } from "node:diagnostics_channel";
import { ClientRequest } from "node:http";
import http2 from "node:http2";
import { endpointAt, isDoubtful, isModelSocket, readRequest } from "../reading/requests.js";
import { doubt, guarded, scope } from "../scope.js";
import type { Tally } from "../tally.js";
import { textOf } from "./calls.js";
import { before, wrap } from "./wrap.js";

const looked = new WeakSet<object>();

export function hookSockets(): void {
  for (const method of ["write", "end"]) before(ClientRequest.prototype, method, lookAtRequest);
  // A socket may be opened outside any turn, and used in many.
  subscribe("http.client.request.start", (message) =>
    guarded([], () => watchUpgrade((message as { request: ClientRequest }).request)),
  );
  before(Reflect.get(globalThis, "WebSocket")?.prototype, "send", (turns, { url }: { url: string }) => {
    if (isModelSocket(url)) doubtSocket(turns);
  });
  subscribe("http2.client.stream.created", (message) => {
    const turns = scope.getStore()?.turns;
    if (turns) guarded(turns, () => lookAtStream(turns, (message as { headers: Http2Headers }).headers));
  });
  // Node 20 has no such channel.
  wrap(http2, "connect", (connect) => (authority, ...rest) => {
    const session = connect(authority, ...rest);
    before(session, "request", (turns, _, headers?: Http2Headers) => {
      lookAtStream(turns, { ":authority": new URL(authority).host, ...headers });
    });
    return session;
  });
}

type Http2Headers = Record<string, unknown>;

function urlOf({ protocol, host, path }: ClientRequest): string {
  return `${protocol}//${host.includes(":") ? `[${host}]` : host}${path}`;
}

function lookAtRequest(turns: readonly Tally[], request: ClientRequest, chunk?: unknown): void {
  if (request.method !== "POST" || looked.has(request)) return;
  looked.add(request);
  const url = urlOf(request);
  const endpoint = endpointAt(url);
  if ((endpoint && readRequest(endpoint, textOf(chunk) ?? "")) || isDoubtful(url)) {
    doubt(turns, `a request to ${request.host} went through node:http; give its client the global fetch`);
  }
}

function lookAtStream(turns: readonly Tally[], headers: Http2Headers): void {
  const url = `https://${headers[":authority"] ?? "unknown"}${headers[":path"]}`;
  // `fetch` may use HTTP/2 too, and its replies are read.
  if (headers[":method"] !== "POST" || headers["sec-fetch-mode"]) return;
  if (endpointAt(url) || isDoubtful(url)) {
    doubt(turns, "a model request went through node:http2; give its client a handler that uses fetch");
  }
}

function watchUpgrade(request: ClientRequest): void {
  if (!request.listenerCount("upgrade") || !isModelSocket(urlOf(request))) return;
  request.prependOnceListener("upgrade", (_, socket) => {
    before(socket, "write", (turns, _socket, frame?: unknown) => {
      // The first byte of a data frame. Pings and closes have the fourth bit set.
      if (!(frame instanceof Uint8Array && ((frame[0] ?? 0) & 0xf8) === 0x88)) doubtSocket(turns);
    });
  });
}

function doubtSocket(turns: readonly Tally[]): void {
  doubt(turns, "it wrote to a model's WebSocket, whose usage cannot be read");
}
