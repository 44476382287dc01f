/** One turn of an agent, as its code sees it. */

import { currentTraceId } from "./hooks/opentelemetry.js";
import { type Carrier, carrierOf, text } from "./options.js";
import { runIn } from "./scope.js";
import { endingOf, followed } from "./streams.js";
import type { Ending, Tally } from "./tally.js";

export interface Tool {
  server: string;
  tool: string;
}

export interface ToolCall extends Tool {
  /** A word in lower case, such as `ok` or `tool_error`. */
  outcome: string;
  elapsedMillis: number;
}

/** From `Emitter.turn`. Whatever it is given, it throws nothing of its own. */
export class Turn {
  readonly runtimeJobId: string;
  readonly sessionId: string;
  readonly traceId: string;
  readonly #tally: Tally;
  #awaited = 0;
  #ending: Ending = "returned";

  /** @internal */
  constructor(tally: Tally) {
    this.#tally = tally;
    this.runtimeJobId = tally.envelope.runtime_job_id;
    this.sessionId = tally.envelope.session_id;
    this.traceId = tally.envelope.trace_id;
    tally.handle = this;
  }

  /** Whether a budget that covers this turn is spent. It needs `watchBudgets` or `enforceBudgets`. */
  get overBudget(): boolean {
    return this.#tally.isOverBudget;
  }

  /** For `Emitter.turn({ parent })` in another process. It holds this turn's ids and labels. */
  carrier(): Carrier {
    return carrierOf(this.#tally.envelope);
  }

  /** A function that runs in this turn, whoever calls it. For work that goes through a shared queue. */
  bind<Args extends unknown[], T>(work: (...args: Args) => T): (...args: Args) => T {
    return (...args) => runIn(this.#tally, () => work(...args));
  }

  /** Keeps the turn open, after its function has returned, until this has settled. */
  waitUntil(work: PromiseLike<unknown>): void {
    const release = this.#hold();
    Promise.resolve(work).then(
      () => release("returned"),
      (error) => release(endingOf(error)),
    );
  }

  /** Runs a tool, and records how it went and how long it took. */
  async tool<T>(tool: Tool, work: () => T): Promise<Awaited<T>> {
    const started = performance.now();
    let outcome = "ok";
    try {
      return await work();
    } catch (error) {
      const isTimeout = (error as Error | null)?.name === "TimeoutError";
      outcome = isTimeout ? "timeout" : endingOf(error) === "cancelled" ? "cancelled" : "tool_error";
      throw error;
    } finally {
      this.toolCall({ ...tool, outcome, elapsedMillis: performance.now() - started });
    }
  }

  /** Records that a tool ran, under the current OpenTelemetry trace or else the turn's. */
  toolCall(call: ToolCall): void {
    const ignore = () => {}; // the gateway names what is missing
    const record = {
      server: text("server", call?.server, ignore),
      tool: text("tool", call?.tool, ignore),
      outcome: text("outcome", call?.outcome, ignore),
      elapsed_millis: typeof call?.elapsedMillis === "number" ? Math.round(call.elapsedMillis) : undefined,
      trace_id: currentTraceId() ?? this.traceId,
    };
    this.#tally.shared.queue.addEvent(JSON.stringify(record), "tool call");
  }

  /** @internal */
  async run<T>(work: (turn: Turn) => T): Promise<Awaited<T>> {
    const tally = this.#tally;
    const release = this.#hold();
    try {
      const result = await runIn(tally, () => work(this));
      if (tally.exceeded) throw tally.exceeded;
      const returned = followed(result, tally, () => this.#hold());
      release("returned");
      return returned;
    } catch (error) {
      release(endingOf(error));
      tally.end(endingOf(error));
      throw tally.exceeded ?? error;
    }
  }

  /** The turn ends when each hold has been released. */
  #hold(): (ending: Ending) => void {
    let isHeld = true;
    this.#awaited++;
    return (ending) => {
      if (!isHeld) return;
      isHeld = false;
      if (this.#ending === "returned") this.#ending = ending;
      if (--this.#awaited === 0) this.#tally.end(this.#ending);
    };
  }
}
