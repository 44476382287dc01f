/** Delivers what is queued when the process ends. Nothing here keeps a process alive. */

import { unclosed } from "../tally.js";
import type { Queue } from "./queue.js";

const EXIT_SECONDS = 10;
const SIGTERM_SECONDS = 5;

const queues = new Set<Queue>();

/** Gives the way to undo it. */
export function deliverAtExit(queue: Queue): () => void {
  if (!queues.size) {
    process.on("exit", onExit);
    // First and once, so that a handler which acts only when it is alone finds that it is.
    process.prependOnceListener("SIGTERM", onSigterm);
  }
  queues.add(queue);
  return () => {
    queues.delete(queue);
    if (!queues.size) process.off("exit", onExit).off("SIGTERM", onSigterm);
  };
}

function onExit(): void {
  deliver(EXIT_SECONDS);
}

/** Stands in only for the signal's default action. A handler of the program's own decides for itself. */
function onSigterm(): void {
  // A container's first process has no default action.
  if (process.listenerCount("SIGTERM") || process.pid === 1) {
    for (const queue of queues) queue.hurry();
    return;
  }
  deliver(SIGTERM_SECONDS);
  process.kill(process.pid, "SIGTERM");
}

function deliver(seconds: number): void {
  for (const turn of unclosed) {
    turn.cutRequests();
    turn.end("cancelled");
  }
  for (const queue of queues) {
    try {
      queue.closeNow(seconds / queues.size);
    } catch {
      queue.close(); // threads are not allowed here, and the exit code must stay the program's
    }
  }
}
