/** Ways to stand in for another's function. */

import { guarded, scope } from "../scope.js";
import type { Tally } from "../tally.js";

// biome-ignore lint/suspicious/noExplicitAny: these are other people's functions, of every shape
export type Method = (this: any, ...args: any[]) => any;

/** The stand-in inherits the original's members, such as Bun's `fetch.preconnect`. */
export function wrap(owner: object | undefined, key: string, make: (original: Method) => Method): void {
  const original = owner && Reflect.get(owner, key);
  if (typeof original !== "function") return;
  const standIn = Object.setPrototypeOf(make(original), original);
  Reflect.set(owner as object, key, Object.defineProperty(standIn, "name", { value: original.name }));
}

/** Looks at each call that is made in a turn, and changes nothing. */
export function before<Self, Args extends unknown[]>(
  owner: object | undefined,
  key: string,
  look: (turns: readonly Tally[], self: Self, ...args: Args) => void,
): void {
  wrap(
    owner,
    key,
    (original) =>
      function (...args) {
        const turns = scope.getStore()?.turns;
        if (turns) guarded(turns, () => look(turns, this, ...(args as Args)));
        return original.apply(this, args);
      },
  );
}
