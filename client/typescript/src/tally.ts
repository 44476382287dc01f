/** One turn's count of its calls, from the first request to the outcome. */

import type { BudgetWatch } from "./delivery/budgets.js";
import type { Queue, Receipt } from "./delivery/queue.js";
import type { Exchange, Reply } from "./exchange.js";
import { LimitExceeded } from "./limits.js";
import type { Envelope } from "./options.js";
import { guarded } from "./scope.js";
import type { Turn } from "./turn.js";

/** What an Emitter's turns have in common. */
export interface Shared {
  /** The gateway's. */
  readonly url: string;
  readonly queue: Queue;
  readonly warn: (message: string) => void;
  readonly providers: ReadonlyMap<string, string>;
  /** A member of each reply's JSON, or nothing. */
  readonly contextWindows: string;
  readonly budgets: BudgetWatch | undefined;
  readonly enforcesBudgets: boolean;
}

export interface Limits {
  readonly maxCalls: number | undefined;
  readonly maxTokens: number | undefined;
}

/** A request's place in its turn. It waits for the gateway's receipt, so it holds nothing large. */
export interface Slot {
  readonly turn: Tally;
  readonly sequence: number;
  /** The outcome had been queued when it began. */
  readonly isLate: boolean;
  /** If not, its usage is left out. */
  readonly isOwn: boolean;
  isCounted: boolean;
}

export type Ending = "returned" | "threw" | "cancelled";

// Some servers give every reply the same short id.
const UNIQUE_ID_LENGTH = 16;
const OUTLIVED =
  "a model request began after its turn's function had returned; " +
  "await it, return the Response that streams it, or pass its promise to turn.waitUntil";

const QUEUED = "its call may have run in another turn; wrap work for a shared queue in turn.bind";

/** The turns that have not queued their outcome. */
export const unclosed = new Set<Tally>();

export class Tally {
  readonly shared: Shared;
  readonly envelope: Envelope;
  /** Its own, an ancestor's or a budget. */
  readonly hasLimits: boolean;
  handle?: Turn;
  ending?: Ending;
  exceeded?: LimitExceeded;
  /** Why, if no call is seen, that does not show that it made none. */
  doubtIfEmpty?: string;
  /** Itself, and then its ancestors in this process. */
  readonly #lineage: readonly Tally[];
  readonly #limits: Limits;
  readonly #underWay = new Map<Slot, Exchange>();
  // The replies that had an id, with their last records, where the counts are.
  readonly #seen = new Map<string, string[]>();
  #envelopeMembers?: string;
  #endedAt = 0;
  #sequence = 0;
  #unanswered = 0;
  // Null once a call may be missing.
  #observations: number | null = 0;
  #last?: { sequence: number; receipt: Receipt };
  // These two include its children's.
  #calls = 0;
  #tokens = 0;
  #subjects?: string[];

  constructor(shared: Shared, envelope: Envelope, parent: Tally | undefined, limits: Limits) {
    this.shared = shared;
    this.envelope = envelope;
    this.#lineage = parent ? [this, ...parent.#lineage] : [this];
    this.#limits = limits;
    const isSet = (limits.maxCalls ?? limits.maxTokens) !== undefined;
    this.hasLimits = isSet || shared.enforcesBudgets || !!parent?.hasLimits;
    unclosed.add(this);
  }

  get isOverBudget(): boolean {
    const { budgets } = this.shared;
    if (!budgets?.isAnyoneOver) return false;
    const jobs = this.#lineage.flatMap(({ envelope }) => [envelope.runtime_job_id, envelope.parent_job_id]);
    this.#subjects ??= budgets.subjectsOf(this.envelope, jobs);
    return budgets.isOver(this.#subjects);
  }

  /** Why a further request must not be sent, if so. That fails the turn, and those whose limit it is. */
  refusal(): LimitExceeded | undefined {
    if (!this.hasLimits) return undefined;
    if (this.shared.enforcesBudgets && this.isOverBudget) {
      this.exceeded ??= new LimitExceeded("budget");
      return this.exceeded;
    }
    for (const [depth, turn] of this.#lineage.entries()) {
      const { maxCalls = Infinity, maxTokens = Infinity } = turn.#limits;
      if (turn.#calls < maxCalls && turn.#tokens < maxTokens) continue;
      const error =
        turn.#calls < maxCalls
          ? new LimitExceeded("maxTokens", maxTokens)
          : new LimitExceeded("maxCalls", maxCalls);
      for (const stopped of this.#lineage.slice(0, depth + 1)) stopped.exceeded ??= error;
      return error;
    }
    return undefined;
  }

  begin(exchange: Exchange): Slot {
    const isLate = !unclosed.has(this);
    const isOwn = !this.ending || this.#claimsAfterEnd();
    const slot = { turn: this, sequence: ++this.#sequence, isLate, isOwn, isCounted: true };
    this.#underWay.set(slot, exchange);
    for (const turn of this.#lineage) turn.#calls++;
    return slot;
  }

  /** A queue may run another turn's task in this one's context, so a late request is not surely its own. */
  #claimsAfterEnd(): boolean {
    this.doubt(OUTLIVED);
    const isWaiting = (turn: Tally) => turn.shared === this.shared && !turn.ending && !turn.#underWay.size;
    const others = [...unclosed].filter((turn) => isWaiting(turn) && !this.#lineage.includes(turn));
    for (const turn of others) turn.doubtIfEmpty = QUEUED;
    return !others.length;
  }

  /** A request that was refused does not count towards `maxCalls`. */
  uncount(slot: Slot): void {
    if (slot.isCounted) for (const turn of this.#lineage) turn.#calls--;
    slot.isCounted = false;
  }

  withdraw(slot: Slot): void {
    this.uncount(slot);
    this.#underWay.delete(slot);
    this.#closeIfAnswered();
  }

  /** The one that the Emitter's options name for this host. */
  providerAt(host: string): string | undefined {
    const { providers } = this.shared;
    return providers.size ? (providers.get(host) ?? providers.get(host.replace(/:\d+$/, ""))) : undefined;
  }

  /** For an exchange that has ended. */
  post(slot: Slot, exchange: Exchange): void {
    const time = Date.now();
    this.#underWay.delete(slot);
    this.#unanswered++;
    // The next request is checked against a limit, and a reply from a cache does not count towards that.
    if (this.hasLimits) this.#queue(slot, exchange, time);
    else this.shared.queue.readLater(() => this.#queue(slot, exchange, time), exchange.heldBytes);
  }

  doubt(why: string): void {
    this.#observations = null;
    this.shared.warn(`gives a turn no total, because ${why}`);
  }

  /** The first ending counts. Requests that are under way are taken as they stand. */
  end(ending: Ending): void {
    if (this.ending) return;
    this.cutRequests();
    this.ending = ending;
    this.#endedAt = Date.now();
    // Until the next send, work that the function left running can still keep the turn from being exact.
    this.shared.queue.beforeNextSend(() => this.#closeIfAnswered());
  }

  cutRequests(): void {
    for (const exchange of this.#underWay.values()) exchange.end("incomplete");
  }

  get #members(): string {
    this.#envelopeMembers ??= JSON.stringify(this.envelope).slice(1, -1);
    return this.#envelopeMembers;
  }

  #queue(slot: Slot, exchange: Exchange, time: number): void {
    const { request } = exchange;
    const reply = exchange.read();
    if (reply.fault) this.doubt(`a reply could not be read (${reply.fault})`);
    const asked = guarded([this], request.members);
    if (!asked || this.#isReplay(reply)) {
      this.#unanswered--;
      return void this.withdraw(slot);
    }
    const { queue, contextWindows } = this.shared;
    const provider = this.providerAt(request.endpoint.host);
    const json =
      `{${this.#members},"occurred_at":"${textOf(time)}","id":"request#${slot.sequence}",` +
      `"sequence":${slot.sequence},${asked}${slot.isOwn ? reply.members : ""}${contextWindows}` +
      `${provider ? `,"provider":${JSON.stringify(provider)}` : ""}${slot.isLate ? ',"is_late":true' : ""}}`;
    const isUrgent = this.#lineage.some((turn) => turn.#limits.maxTokens !== undefined);
    queue.addReply(json, (receipt) => this.#answered(slot, receipt), isUrgent);
  }

  /** Whether the turn has had this very reply before, as from a cache. */
  #isReplay({ id, records }: Reply): boolean {
    if (!id) return false;
    const [earlier, last] = [this.#seen.get(id), records.slice(-2)];
    this.#seen.set(id, last);
    if (!earlier || earlier.join() !== last.join()) return false;
    if (id.length < UNIQUE_ID_LENGTH) this.doubt("two replies have the same short id and the same counts");
    return true;
  }

  #answered(slot: Slot, receipt: Receipt | undefined): void {
    this.#unanswered--;
    const observations = receipt?.observations ?? null;
    if (observations === null) this.#observations = null;
    else if (this.#observations !== null) this.#observations += observations;
    if (observations === 0) this.uncount(slot);
    for (const turn of this.#lineage) turn.#tokens += receipt?.tokens ?? 0;
    if (receipt?.warning) this.shared.warn(`saw that ${receipt.warning}`);
    if (receipt && slot.sequence > (this.#last?.sequence ?? 0))
      this.#last = { sequence: slot.sequence, receipt };
    this.#closeIfAnswered();
  }

  #closeIfAnswered(): void {
    if (!this.ending || this.#unanswered || this.#underWay.size || !unclosed.delete(this)) return;
    if (this.doubtIfEmpty && this.#observations === 0) this.doubt(this.doubtIfEmpty);
    const outcome = JSON.stringify({ observation_count: this.#observations, ...this.#outcome() });
    const json = `{"kind":"turn_outcome",${this.#members},"occurred_at":"${textOf(this.#endedAt)}","outcome":${outcome}}`;
    this.shared.queue.addEvent(json, "outcome");
  }

  #outcome(): object {
    if (this.exceeded) return { status: "failed", fault_code: "limit_exceeded" };
    if (this.ending === "cancelled") return { status: "cancelled" };
    const { failure_cause, fails_turn } = this.#last?.receipt ?? {};
    if (this.ending === "returned" && !fails_turn) return { status: "completed" };
    return failure_cause
      ? { status: "failed", failure_cause }
      : { status: "failed", fault_code: "agent_error" };
  }
}

let second = { start: 0, text: "" };

/** Formatting a date is slow, so that is done once a second. */
function textOf(time: number): string {
  const millis = time % 1000;
  if (time - millis !== second.start)
    second = { start: time - millis, text: new Date(time).toISOString().slice(0, -4) };
  return `${second.text}${String(millis).padStart(3, "0")}Z`;
}
