/** An agent process's way to report its turns. */

import { BudgetWatch } from "./delivery/budgets.js";
import { deliverAtExit } from "./delivery/exit.js";
import { Gateway } from "./delivery/gateway.js";
import { type DropReason, Losses } from "./delivery/losses.js";
import { Queue } from "./delivery/queue.js";
import { prepareForTurn } from "./hooks/index.js";
import { envelopeOf, parentIn, type TurnOptions, wholeNumber } from "./options.js";
import { scope } from "./scope.js";
import { type Shared, Tally } from "./tally.js";
import { Turn } from "./turn.js";

export interface EmitterOptions {
  /** The gateway's address. By default `TURNSTREAM_URL`, or else that of `turnstream dev`. */
  url?: string | undefined;
  /** By default `TURNSTREAM_GATEWAY_TOKEN`. */
  gatewayToken?: string | undefined;
  /** A turn that is over a budget gets `LimitExceeded` in place of its next model request. */
  enforceBudgets?: boolean | undefined;
  /** Only sets `Turn.overBudget`. */
  watchBudgets?: boolean | undefined;
  /** Hosts to the price table's providers, such as `{ "llm.example.com": "openai" }`. */
  providers?: Record<string, string> | undefined;
  /** Models to their context windows, in tokens. */
  contextWindows?: Record<string, number> | undefined;
  /** How much may wait for the gateway. */
  maxQueuedBytes?: number | undefined;
  /** Takes the warnings, in place of `console.warn`. */
  onWarning?: ((message: string) => void) | undefined;
}

const DEFAULT_URL = "http://127.0.0.1:4318";
const DEFAULT_QUEUED_BYTES = 100_000_000;

/** Make one for the process. A bad option throws here; a gateway that is down does not. */
export class Emitter {
  readonly #shared: Shared;
  readonly #losses: Losses;
  readonly #stopWatchingExit: () => void;

  constructor(options: EmitterOptions = {}) {
    const gateway = new Gateway(
      options.url || process.env.TURNSTREAM_URL || DEFAULT_URL,
      options.gatewayToken ?? process.env.TURNSTREAM_GATEWAY_TOKEN,
    );
    const providers = Object.entries(options.providers ?? {});
    if (providers.some(([host, provider]) => host.includes("/") || typeof provider !== "string")) {
      refuse("providers: expected hosts, such as llm.example.com, to providers, such as openai");
    }
    const windows = options.contextWindows;
    for (const size of Object.values(windows ?? {})) wholeNumber("contextWindows", size, refuse);
    const room = wholeNumber("maxQueuedBytes", options.maxQueuedBytes, refuse) ?? DEFAULT_QUEUED_BYTES;
    const losses = new Losses(options.onWarning);
    const warn = (message: string) => losses.warn(message);
    this.#losses = losses;
    this.#shared = {
      url: gateway.url,
      queue: new Queue(gateway, losses, room),
      warn,
      providers: new Map(providers.map(([host, provider]) => [host.toLowerCase(), provider])),
      contextWindows: windows ? `,"context_windows":${JSON.stringify(windows)}` : "",
      budgets: options.enforceBudgets || options.watchBudgets ? new BudgetWatch(gateway, warn) : undefined,
      enforcesBudgets: !!options.enforceBudgets,
    };
    this.#stopWatchingExit = deliverAtExit(this.#shared.queue);
  }

  /** The turn that the running code is in, if it is still open. */
  get currentTurn(): Turn | undefined {
    return this.#current()?.handle;
  }

  /** How many records the gateway has taken. */
  get delivered(): number {
    return this.#shared.queue.delivered;
  }

  /** How many records have been lost, by reason. */
  get drops(): Partial<Record<DropReason, number>> {
    return { ...this.#losses.drops };
  }

  /** How many turns have lost their outcome. */
  get lostTurns(): number {
    return this.#losses.lostTurns;
  }

  /**
   * Runs `work` as a turn, and gives its result or its error. Each model request in it is counted.
   *
   * If the result is a streaming `Response`, a `ReadableStream` or an async iterable, the turn lasts until
   * that has been read. Within an open turn of the same session, this is its child.
   */
  turn<T>(options: TurnOptions, work: (turn: Turn) => T): Promise<Awaited<T>> {
    const complain = (problem: string) => this.#shared.warn(`ignores part of a turn: ${problem}`);
    const given = options ?? {};
    const enclosing = this.#current();
    const carried = parentIn(given.parent, complain);
    const isChild = carried
      ? carried.runtime_job_id === enclosing?.envelope.runtime_job_id
      : given.sessionId == null || String(given.sessionId) === enclosing?.envelope.session_id;
    const parent = isChild ? enclosing : undefined;
    const tally = new Tally(this.#shared, envelopeOf(given, carried ?? parent?.envelope, complain), parent, {
      maxCalls: wholeNumber("maxCalls", given.maxCalls, complain),
      maxTokens: wholeNumber("maxTokens", given.maxTokens, complain),
    });
    prepareForTurn(tally);
    return new Turn(tally).run(work);
  }

  /** Waits until every record so far is delivered or dropped. False if that took too long. Never rejects. */
  flush(seconds = 10): Promise<boolean> {
    return this.#shared.queue.flush(seconds);
  }

  /** Flushes for at most that long; the rest count as drops. A process that exits does this itself. */
  async close(seconds = 10): Promise<void> {
    this.#shared.budgets?.stop();
    await this.flush(seconds);
    this.#shared.queue.close();
    this.#stopWatchingExit();
  }

  #current(): Tally | undefined {
    return scope.getStore()?.turns.find((turn) => turn.shared === this.#shared && !turn.ending);
  }
}

function refuse(problem: string): never {
  throw new TypeError(problem);
}
