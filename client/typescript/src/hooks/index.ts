/** The hooks. Outside a turn, each passes straight through. */

import { guarded } from "../scope.js";
import type { Tally } from "../tally.js";
import { hookFetch } from "./fetch.js";
import { hookLibraries } from "./libraries.js";
import { markSpans } from "./opentelemetry.js";
import { hookPrograms } from "./programs.js";
import { hookSockets } from "./sockets.js";
import { hookUndici } from "./undici.js";

const IS_OLD_BUN = /^1\.[0-4]\./.test(process.versions.bun ?? "");

export function install(): void {
  hookFetch();
  hookUndici();
  hookSockets();
  hookPrograms();
}

export function prepareForTurn(turn: Tally): void {
  guarded([turn], () => {
    hookLibraries(turn);
    markSpans();
  });
  if (IS_OLD_BUN) turn.doubtIfEmpty = "Bun before 1.5 may hide its requests";
  if ("Deno" in globalThis) turn.doubt("Deno does not show the requests of a client that has its own fetch");
}
