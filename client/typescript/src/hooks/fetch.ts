/** The global `fetch`. It counts a request before it is sent, and can stop it. */

import { Exchange } from "../exchange.js";
import { LimitExceeded } from "../limits.js";
import { type Endpoint, endpointAt } from "../reading/requests.js";
import { doubt, guarded, scope } from "../scope.js";
import { watchedStream, withBody } from "../streams.js";
import type { Tally } from "../tally.js";
import { beginCall, doubtUnknownPath, textOf } from "./calls.js";
import { type Method, wrap } from "./wrap.js";

/** A request that may be a model's, on its way through `fetch`. */
export interface Fetching {
  readonly endpoint: Endpoint;
  /** None if its body is a stream, which only the hook nearer the wire can read. */
  readonly exchange: Exchange | undefined;
  /** How many requests that hook has seen for it. It then reads their replies too. */
  attempts: number;
  isOver: boolean;
}

/** Those that have been counted, and have no answer yet. */
export const awaited = new Set<Fetching>();

export function hookFetch(): void {
  wrap(globalThis, "fetch", watchedFetch);
}

export function watchedFetch(original: Method): Method {
  return function (...args) {
    const current = scope.getStore();
    // Another's wrapper can lie between two of ours.
    if (!current || current.fetching?.isOver === false) return original.apply(this, args);
    const { turns } = current;
    const fetching = guarded(turns, () => begin(turns, args[0], args[1]));
    if (!fetching) return original.apply(this, args);
    if (fetching instanceof LimitExceeded) return refuse(fetching, args[1]);
    const over = () => {
      fetching.isOver = true;
      awaited.delete(fetching);
    };
    const failed = (error: unknown) => {
      over();
      guarded(turns, () => fetching.exchange?.fail(error));
      throw error;
    };
    const answered = (response: Response) => {
      over();
      return guarded(turns, () => readUnlessSeen(turns, fetching, response)) ?? response;
    };
    if (fetching.exchange) awaited.add(fetching);
    try {
      return Promise.resolve(scope.run({ turns, fetching }, () => original.apply(this, args))).then(
        answered,
        failed,
      );
    } catch (error) {
      return failed(error);
    }
  };
}

function begin(
  turns: readonly Tally[],
  input: string | URL | Request,
  init: RequestInit | undefined,
): Fetching | LimitExceeded | undefined {
  const whole = typeof input === "object" && "url" in input ? input : undefined;
  if ((init?.method ?? whole?.method)?.toUpperCase() !== "POST") return undefined;
  if ((init?.signal ?? whole?.signal)?.aborted) return undefined; // it will never be sent
  const url = whole?.url ?? String(input);
  const endpoint = endpointAt(url);
  if (!endpoint) return void doubtUnknownPath(turns, url);
  const body = textOf(init?.body ?? whole?.body ?? "");
  if (body === undefined) return { endpoint, exchange: undefined, attempts: 0, isOver: false };
  const begun = beginCall(turns, url, endpoint, body, true);
  return begun instanceof Exchange ? { endpoint, exchange: begun, attempts: 0, isOver: false } : begun;
}

/** Where the reply is read on the wire, the program gets the very response that it would have got. */
function readUnlessSeen(
  turns: readonly Tally[],
  { exchange, attempts }: Fetching,
  response: Response,
): Response {
  if (!exchange) {
    if (!attempts) doubt(turns, "a request to a model's path has a stream for its body");
  } else if (attempts) {
    if (attempts === 1 && response.redirected) doubt(turns, "a model request was sent on to an unknown path");
  } else if (exchange.isOpen) {
    exchange.answered(response.status, response.headers, true);
    if (!response.body) exchange.end();
    else if (exchange.isOpen) {
      const body = watchedStream(response.body, {
        chunk: (bytes) => exchange.feed(bytes),
        ended: () => exchange.end(),
        cancelled: () => exchange.end("incomplete"),
        failed: (error) => exchange.fail(error),
      });
      return withBody(response, body);
    }
  }
  return response;
}

function refuse(error: LimitExceeded, init: RequestInit | undefined): Promise<Response> {
  if (!(init?.headers instanceof Headers && init.headers.has("x-stainless-lang")))
    return Promise.reject(error);
  // OpenAI's and Anthropic's SDKs take a rejection for a lost connection, and wait to try again.
  // An error that comes as they look at the response goes straight to their caller.
  const thrown = {
    get() {
      throw error;
    },
  };
  return Promise.resolve(
    Object.defineProperties(new Response(), { ok: thrown, status: thrown, headers: thrown }),
  );
}
