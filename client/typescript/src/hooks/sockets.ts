/** Ways to reach a model whose replies are not read: `node:http`, HTTP/2 and WebSockets. */

import { subscribe } from "node:diagnostics_channel";
import { ClientRequest } from "node:http";
import http2 from "node:http2";
import { endpointAt, isModelHost, readRequest, withoutQuery } from "../reading/requests.js";
import { doubt, guarded, scope } from "../scope.js";
import { SOCKET_MESSAGE, SOCKET_PATHS } from "../tables.js";
import type { Tally } from "../tally.js";
import { doubtUnknownPath, textOf } from "./calls.js";
import { before, wrap } from "./wrap.js";

const SOCKET = "it wrote to a model's WebSocket, whose usage cannot be read";
const looked = new WeakSet<object>();

export function hookSockets(): void {
  for (const method of ["write", "end"]) before(ClientRequest.prototype, method, lookAtRequest);
  // A socket may be opened outside any turn, and used in many.
  subscribe("http.client.request.start", (message) =>
    guarded([], () => watchUpgrade((message as { request: ClientRequest }).request)),
  );
  before(
    Reflect.get(globalThis, "WebSocket")?.prototype,
    "send",
    (turns, { url }: { url: string }, message?: unknown) => lookAtMessage(turns, url, textOf(message) ?? ""),
  );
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
  if (endpoint && readRequest(endpoint, textOf(chunk) ?? "")) {
    doubt(turns, `a request to ${request.host} went through node:http; give its client the global fetch`);
  } else doubtUnknownPath(turns, url);
}

function lookAtStream(turns: readonly Tally[], headers: Http2Headers): void {
  const url = `https://${headers[":authority"] ?? "unknown"}${headers[":path"]}`;
  // `fetch` may use HTTP/2 too, and its replies are read.
  if (headers[":method"] !== "POST" || headers["sec-fetch-mode"]) return;
  if (endpointAt(url)) {
    doubt(turns, "a model request went through node:http2; give its client a handler that uses fetch");
  } else doubtUnknownPath(turns, url);
}

/** The `ws` package has no global to hook, so its frames are looked at on their socket. */
function watchUpgrade(request: ClientRequest): void {
  const url = request.listenerCount("upgrade") ? withoutQuery(urlOf(request)) : "";
  if (!(SOCKET_PATHS.test(url) || isModelHost(url))) return;
  request.prependOnceListener("upgrade", (_, socket) => {
    before(socket, "write", (turns, _socket, frame?: unknown) => {
      // A frame's first byte says that it is text or binary. Its message is masked, and so is not read.
      if (frame instanceof Uint8Array && [1, 2].includes((frame[0] ?? 0) & 0x0f)) doubt(turns, SOCKET);
    });
  });
}

/** A path is not enough, since a service's own may be named alike. */
function lookAtMessage(turns: readonly Tally[], given: string, message: string): void {
  const url = withoutQuery(given).replace(/^ws/, "http");
  if (SOCKET_PATHS.test(url) ? SOCKET_MESSAGE.test(message) : isModelHost(url)) doubt(turns, SOCKET);
}
