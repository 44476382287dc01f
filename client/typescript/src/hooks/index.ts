/** The hooks. Outside a turn, each passes straight through. */

import { guarded } from "../scope.js";
import type { Tally } from "../tally.js";
import { hookFetch } from "./fetch.js";
import { hookLibraries } from "./libraries.js";
import { markSpans } from "./opentelemetry.js";
import { hookPrograms } from "./programs.js";
import { hookSockets } from "./sockets.js";
import { hookUndici } from "./undici.js";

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
  if ("Deno" in globalThis) turn.doubt("Deno does not show the requests of a client that has its own fetch");
}
