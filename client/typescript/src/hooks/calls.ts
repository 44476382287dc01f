/** What the hooks that can read a reply do with a request. */

import { Exchange } from "../exchange.js";
import type { LimitExceeded } from "../limits.js";
import { type Endpoint, isModelHost, readRequest, withoutQuery } from "../reading/requests.js";
import { doubt } from "../scope.js";
import { FREE_PATHS } from "../tables.js";
import type { Tally } from "../tally.js";

/** Counts a POST that is about to be sent, unless it is no model's or a limit forbids it. */
export function beginCall(
  turns: readonly Tally[],
  url: string,
  endpoint: Endpoint,
  body: string,
  canStop: boolean,
): Exchange | LimitExceeded | undefined {
  const request = readRequest(endpoint, body);
  if (!request) return void doubtUnknownPath(turns, url);
  const refusal = canStop && turns.map((turn) => turn.refusal()).find(Boolean);
  if (refusal) return refusal;
  if (request !== "unreadable") return new Exchange(turns, request);
  doubt(turns, `a request to ${endpoint.host} is not JSON, so its usage cannot be read`);
  return undefined;
}

/** For a POST that is not read. On a model's host, only a path that is known to be free is no call. */
export function doubtUnknownPath(turns: readonly Tally[], given: string): void {
  const url = withoutQuery(given);
  for (const turn of turns) {
    const host = /\/\/(?:[^/]*@)?([^/]*)/.exec(url)?.[1]?.toLowerCase() ?? "";
    if ((isModelHost(url) || turn.providerAt(host)) && !FREE_PATHS.test(url)) {
      turn.doubt(`a request to ${host} is of a kind that cannot be read`);
    }
  }
}

export function textOf(body: unknown): string | undefined {
  if (typeof body === "string") return body;
  if (body instanceof ArrayBuffer) return Buffer.from(body).toString();
  if (ArrayBuffer.isView(body)) return Buffer.from(body.buffer, body.byteOffset, body.byteLength).toString();
  if (body instanceof URLSearchParams) return "";
  if (body instanceof FormData) return body.has("model") ? '"model"' : "";
  return undefined;
}
