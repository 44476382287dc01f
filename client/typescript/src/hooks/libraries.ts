/** Libraries that are hooked if the program has loaded them. None is ever imported from here. */

import Module from "node:module";
import { scope } from "../scope.js";
import type { Tally } from "../tally.js";
import { watchedFetch } from "./fetch.js";
import { type Method, wrap } from "./wrap.js";

// The queue that LangChain uses.
const QUEUE = /[\\/]p-queue[\\/]dist[\\/]index\.js$/;
const SDK_CLIENT = /[\\/](openai|@anthropic-ai[\\/]sdk)[\\/]client\.m?js$/;
const BUNDLED = "LangChain is bundled, so its queue cannot be followed; make @langchain/core external";
const RESCAN_MILLIS = 1000;

const hooked = new WeakSet<object>();
let hasQueue = false;
let hadLangChain = false;
let scannedAt: number | undefined;

export function hookLibraries(turn: Tally): void {
  const hasLangChain = "lc_block_translators_registry" in globalThis;
  const lacksQueue = () => hasLangChain && !hasQueue;
  if (scannedAt === undefined || hasLangChain !== hadLangChain) scan();
  else if (lacksQueue() && performance.now() - scannedAt > RESCAN_MILLIS) scan();
  hadLangChain = hasLangChain;
  if (lacksQueue()) turn.doubtIfEmpty = BUNDLED;
}

function scan(): void {
  scannedAt = performance.now();
  const loaded: Record<string, { exports: Record<string, { prototype?: object } | undefined> } | undefined> =
    Reflect.get(Module, "_cache") ?? {};
  for (const path of Object.keys(loaded)) {
    if (QUEUE.test(path)) hook(loaded[path]?.exports.default?.prototype, hookQueue);
    else if (process.versions.bun && SDK_CLIENT.test(path)) {
      const { OpenAI, BaseAnthropic } = loaded[path]?.exports ?? {};
      hook((OpenAI ?? BaseAnthropic)?.prototype, hookClient);
    }
  }
}

function hook(prototype: object | undefined, how: (prototype: object) => void): void {
  if (!prototype || hooked.has(prototype)) return;
  hooked.add(prototype);
  how(prototype);
}

/** A task that has waited would otherwise run in the turn of the one before it. */
function hookQueue(prototype: object): void {
  hasQueue = true;
  wrap(
    prototype,
    "add",
    (original) =>
      function (task: Method, ...rest) {
        const current = scope.getStore();
        return original.call(this, (...args: unknown[]) => scope.run(current, task, ...args), ...rest);
      },
  );
}

/** Bun shows a request only once it cannot be stopped, and before version 1.5 not at all. */
function hookClient(prototype: object): void {
  wrap(
    prototype,
    "fetchWithTimeout",
    (original) =>
      function (...args) {
        if (!hooked.has(this.fetch)) {
          this.fetch = watchedFetch(this.fetch);
          hooked.add(this.fetch);
        }
        return original.apply(this, args);
      },
  );
}
