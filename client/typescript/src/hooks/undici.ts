/**
 * The diagnostics channels of the HTTP client under `fetch`. They show each request and its reply on the
 * wire, also for a client that keeps a `fetch` of its own, and they cannot change what the program gets.
 */

import { subscribe } from "node:diagnostics_channel";
import { Exchange } from "../exchange.js";
import { type Endpoint, endpointAt } from "../reading/requests.js";
import { doubt, guarded, scope } from "../scope.js";
import { type Tally, unclosed } from "../tally.js";
import { beginCall, doubtUnknownPath } from "./calls.js";
import { awaited } from "./fetch.js";

// On the request itself: a WeakMap is slow to fill, to read for each event of a stream, and to collect.
const TAP = Symbol("turnstream");

interface WireRequest {
  [TAP]?: Tap;
  method: string;
  origin: string | URL;
  path: string;
  contentLength: number | null;
  body: unknown;
  onData?: (chunk: Uint8Array) => unknown;
  onBodySent?: (chunk: Uint8Array) => unknown;
}

interface Message {
  request: WireRequest;
  chunk: Uint8Array;
  error: unknown;
  response: { statusCode: number; headers: Buffer[] | Record<string, unknown> };
}

const MOST_BODY_BYTES = 64 << 20;

/** Follows one request. Unless our `fetch` has counted it, it is counted once its body has been seen. */
class Tap {
  exchange: Exchange | undefined;
  /** Its request was given hooks of its own. */
  isPatched = false;
  #begin: ((body: string, canStop: boolean) => ReturnType<typeof beginCall>) | undefined;
  #sent: Uint8Array[] = [];
  #sentBytes = 0;

  constructor(
    readonly turns: readonly Tally[],
    url: string,
    endpoint: Endpoint,
    exchange: Exchange | undefined,
  ) {
    this.exchange = exchange;
    if (!exchange) this.#begin = (body, canStop) => beginCall(turns, url, endpoint, body, canStop);
  }

  sending(chunk: Uint8Array | string): void {
    if (!this.#begin || this.#sentBytes > MOST_BODY_BYTES) return;
    this.#sent.push(Buffer.from(chunk));
    this.#sentBytes += chunk.length;
  }

  /** Gives the error that must stop the request, if there is one. */
  sent(canStop = false): Error | undefined {
    const begin = this.#begin;
    this.#begin = undefined;
    const begun = begin?.(Buffer.concat(this.#sent.splice(0)).toString(), canStop);
    if (!(begun instanceof Exchange)) return begun;
    this.exchange = begun;
    return undefined;
  }

  /** Holds a body back until it has been checked against the turn's limits. */
  async *checked(body: AsyncIterable<Uint8Array>): AsyncIterable<Uint8Array> {
    const chunks = [];
    for await (const chunk of body) chunks.push(chunk);
    for (const chunk of chunks) this.sending(chunk);
    const refusal = guarded(this.turns, () => this.sent(true));
    if (refusal) throw refusal;
    yield* chunks;
  }
}

export function hookUndici(): void {
  subscribe("undici:request:create", (message) => {
    guarded(scope.getStore()?.turns ?? [], () => created((message as Message).request));
  });
  on("bodyChunkSent", (tap, { chunk }) => tap.isPatched || tap.sending(chunk));
  on("bodySent", (tap) => tap.sent());
  on("headers", (tap, { response }) => {
    if (response.statusCode < 200) return;
    // A refusal may come before the whole request has been sent.
    if (response.statusCode < 400) tap.sent();
    tap.exchange?.answered(response.statusCode, pairsOf(response.headers), false);
  });
  // This runs for each event of a stream, and cannot throw.
  subscribe("undici:request:bodyChunkReceived", (message) => {
    const tap = (message as Message).request[TAP];
    if (tap && !tap.isPatched) tap.exchange?.feed((message as Message).chunk);
  });
  on("trailers", (tap) => tap.exchange?.end());
  on("error", (tap, { error }) => tap.exchange?.fail(error));
}

function on(event: string, handle: (tap: Tap, message: Message) => unknown): void {
  subscribe(`undici:request:${event}`, (message) => {
    const tap = (message as Message).request[TAP];
    if (tap) guarded(tap.turns, () => handle(tap, message as Message));
  });
}

function created(request: WireRequest): void {
  if (request.method !== "POST" || !(unclosed.size || scope.getStore())) return;
  const url = String(request.origin).replace(/\/$/, "") + request.path;
  const endpoint = endpointAt(url);
  const { turns, fetching } = scope.getStore() ?? {};
  if (!endpoint) return void (turns && doubtUnknownPath(turns, url));
  const isFirstAttempt = fetching?.isOver === false && !fetching.attempts;
  if (!isFirstAttempt && hasWaitedInPool()) {
    // The context is that of whoever opened the connection. If our `fetch` has it, that reads the reply.
    if ([...awaited].some((one) => !one.attempts && one.endpoint.url === endpoint.url)) return;
    return void doubt(unclosed, "a request waited in a pool of connections; import turnstream-client first");
  }
  if (!turns || fetching?.isOver) return;
  if (fetching) fetching.attempts++;
  const counted = isFirstAttempt ? fetching.exchange : undefined;
  const tap = new Tap(turns, url, endpoint, counted);
  request[TAP] = tap;
  const body = request.body as AsyncIterable<Uint8Array> | null;
  if (
    !counted &&
    request.contentLength &&
    body?.[Symbol.asyncIterator] &&
    turns.some((one) => one.hasLimits)
  ) {
    request.body = tap.checked(body);
  }
  if (request.onData) patchForChunks(request, tap);
}

function hasWaitedInPool(): boolean {
  return /onDrain/i.test(new Error().stack ?? "");
}

/** Before Node 24 the channels carry no bodies. */
function patchForChunks(request: WireRequest, tap: Tap): void {
  tap.isPatched = true;
  const { onData, onBodySent } = request;
  request.onData = (chunk) => {
    tap.exchange?.feed(chunk);
    return onData?.call(request, chunk);
  };
  if (tap.exchange) return;
  request.onBodySent = (chunk) => {
    guarded(tap.turns, () => tap.sending(chunk));
    return onBodySent?.call(request, chunk);
  };
}

function pairsOf(headers: Message["response"]["headers"]): [string, string][] {
  if (!Array.isArray(headers)) return Object.entries(headers).map(([name, value]) => [name, String(value)]);
  const pairs: [string, string][] = [];
  for (let index = 0; index < headers.length; index += 2) {
    // Turning bytes into text is slow, and only `content-…` and `x-…` are of use.
    const name = headers[index] as Buffer;
    if (Buffer.isBuffer(name) && ![0x63, 0x78].includes((name[0] ?? 0) | 0x20)) continue;
    pairs.push([name.toString().toLowerCase(), headers[index + 1]?.toString() ?? ""]);
  }
  return pairs;
}
