/** Watching a stream without changing it, and keeping a turn open for the stream that it returns. */

import { runIn } from "./scope.js";
import type { Ending, Tally } from "./tally.js";

type Hold = () => (ending: Ending) => void;

export interface Watcher<T> {
  /** Each read of the source is made through this. */
  within?<R>(read: () => R): R;
  chunk?(chunk: T): void;
  ended(): void;
  cancelled(): void;
  failed(error: unknown): void;
}

// What `Response.json` sets, and what a body that is given as text does.
const WHOLE_TYPES = /^application\/json\b|^text\/plain;charset=UTF-8$/;
// A stream that nobody begins to read must not keep its turn open for ever.
const UNREAD_MILLIS = 10_000;

export function endingOf(error: unknown): Ending {
  const names = [(error as Error | null)?.name, (error as Error | null)?.constructor?.name];
  return names.some((name) => typeof name === "string" && /Abort/.test(name)) ? "cancelled" : "threw";
}

/** It reads only when it is read, so back-pressure, cancellation and errors pass through. */
export function watchedStream<T>(source: ReadableStream<T>, watcher: Watcher<T>): ReadableStream<T> {
  const reader = source.getReader();
  const read = () => reader.read();
  let isCancelled = false;
  return new ReadableStream<T>(
    {
      async pull(controller) {
        const step = await (watcher.within ? watcher.within(read) : read()).catch((error) => {
          watcher.failed(error);
          throw error;
        });
        if (isCancelled) return;
        if (step.done) {
          watcher.ended();
          controller.close();
        } else {
          watcher.chunk?.(step.value);
          controller.enqueue(step.value);
        }
      },
      cancel(reason) {
        isCancelled = true;
        watcher.cancelled();
        return reader.cancel(reason);
      },
    },
    { highWaterMark: 0 },
  );
}

/** The same response, of the same class, with another body. */
export function withBody(response: Response, body: ReadableStream): Response {
  const copy = new Response(body, response);
  const kept = (key: keyof Response) => ({ value: response[key], configurable: true });
  if (response.url) {
    Object.defineProperties(copy, { url: kept("url"), redirected: kept("redirected"), type: kept("type") });
  }
  return copy;
}

/** What a turn's function has returned. If that is a stream, the turn stays open until it is over. */
export function followed<T>(result: T, turn: Tally, hold: Hold): T {
  if (typeof result !== "object" || result === null) return result;
  if (result instanceof Response) {
    // Any other has all of its body already, and a copy would lose its length.
    const type = result.headers.get("content-type") ?? "";
    const mayStream = !(result.headers.has("content-length") || WHOLE_TYPES.test(type));
    if (!(mayStream && result.body) || result.body.locked || result.bodyUsed) return result;
    return withBody(result, watchedStream(result.body, holding(turn, hold))) as T;
  }
  if (result instanceof ReadableStream) {
    return result.locked ? result : (watchedStream(result, holding(turn, hold)) as T);
  }
  if (Symbol.asyncIterator in result && Object.isExtensible(result)) {
    followIteration(result as AsyncIterable<unknown>, holding(turn, hold));
  } else if ("fullStream" in result) {
    turn.doubt("its function returned a stream's result; return its Response, or read it within the turn");
  }
  return result;
}

function holding(turn: Tally, hold: Hold): Watcher<unknown> & Required<Pick<Watcher<unknown>, "within">> {
  const release = hold();
  const unread = setTimeout(() => {
    if (!turn.ending) turn.doubt("nobody read the stream that its function returned");
    release("returned");
  }, UNREAD_MILLIS).unref();
  const settle = (ending: Ending) => {
    clearTimeout(unread);
    release(ending);
  };
  return {
    within(read) {
      clearTimeout(unread);
      return runIn(turn, read);
    },
    ended: () => settle("returned"),
    cancelled: () => settle("cancelled"),
    failed: (error) => settle(endingOf(error)),
  };
}

/** The object stays the same one, since an SDK's stream has other members too. */
function followIteration(iterable: AsyncIterable<unknown>, watcher: ReturnType<typeof holding>): void {
  const watch = (iterator: AsyncIterator<unknown>) => {
    for (const method of ["next", "return", "throw"] as const) {
      const original = iterator[method]?.bind(iterator);
      if (!original && method === "throw") continue;
      define(iterator, method, async (value?: unknown) => {
        try {
          const step = (await watcher.within(() => original?.(value))) ?? { done: true, value };
          if (step.done) (method === "return" ? watcher.cancelled : watcher.ended)();
          return step;
        } catch (error) {
          watcher.failed(error);
          throw error;
        }
      });
    }
    return iterator;
  };
  const iterate = iterable[Symbol.asyncIterator].bind(iterable);
  if ("next" in iterable) watch(iterable as AsyncGenerator);
  else define(iterable, Symbol.asyncIterator, () => watch(iterate()));
}

function define(target: object, key: PropertyKey, value: unknown): void {
  Reflect.defineProperty(target, key, { value, configurable: true, writable: true });
}
