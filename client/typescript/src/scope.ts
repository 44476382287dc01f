/** Which turns the running code belongs to. */

import { AsyncLocalStorage } from "node:async_hooks";
import type { Fetching } from "./hooks/fetch.js";
import type { Tally } from "./tally.js";

export interface Scope {
  /** The innermost turn for each gateway, since Emitters that share one must not both count a call. */
  readonly turns: readonly Tally[];
  /** Set within our `fetch`, so that the hook nearer the wire knows the request again. */
  readonly fetching?: Fetching;
}

export const scope = new AsyncLocalStorage<Scope | undefined>();

export function runIn<T>(turn: Tally, work: () => T): T {
  const others = scope.getStore()?.turns.filter((one) => one.shared.url !== turn.shared.url) ?? [];
  return scope.run({ turns: [...others, turn] }, work);
}

/** Not `scope.exit`, which on older Nodes takes down and sets up the hooks on every promise. */
export function outsideTurns<T>(work: () => T): T {
  return scope.run(undefined, work);
}

/** For what may be a model call that cannot be read. These turns get no total. */
export function doubt(turns: Iterable<Tally>, why: string): void {
  for (const turn of turns) turn.doubt(why);
}

/** Runs a hook's own work, whose fault must not reach the program. */
export function guarded<T>(turns: readonly Tally[], work: () => T): T | undefined {
  try {
    return work();
  } catch (fault) {
    // Only the fault's name: its message could quote the request.
    doubt(turns, `a request could not be followed (${(fault as Error | null)?.name})`);
    return undefined;
  }
}
