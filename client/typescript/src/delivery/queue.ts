/** Holds records until the gateway has taken them, within a bound, and sends them in batches. */

import { outsideTurns } from "../scope.js";
import type { Answer, Gateway } from "./gateway.js";
import type { DropReason, Losses } from "./losses.js";

/** What the gateway made of a reply. */
export interface Receipt {
  /** Null if calls may be missing. */
  observations: number | null;
  tokens: number;
  failure_cause?: string;
  fails_turn?: boolean;
  warning?: string;
  rejected?: string;
}

// As it fills, the least important records are turned away first.
const SHARES = { "tool call": 0.5, reply: 0.9, outcome: 1 };
// What is held beside a record's text, such as the turn that waits for its receipt.
const OVERHEAD_BYTES = 600;
const BATCH_BYTES = 1 << 20;
const BATCH_RECORDS = 1000;
const MOST_UNREAD_BYTES = 1 << 20;
const LINGER_MILLIS = 100;
const LONGEST_PAUSE_MILLIS = 5000;
const WARN_AFTER_MILLIS = 10_000;

interface Queued {
  /** Bytes are outside the heap, and a string that was joined from many parts takes several times its length. */
  readonly json: Buffer;
  readonly kind: keyof typeof SHARES;
  /** Of everything that was ever queued. An outcome takes that of the receipt which released it. */
  readonly number: number;
  readonly settled?: ((receipt: Receipt | undefined) => void) | undefined;
}

interface Lane {
  readonly path: string;
  readonly records: Queued[];
  batchRecords: number;
}

export class Queue {
  delivered = 0;
  readonly #gateway: Gateway;
  readonly #losses: Losses;
  readonly #room: number;
  readonly #replies: Lane = { path: "/v1/replies", records: [], batchRecords: BATCH_RECORDS };
  readonly #events: Lane = { path: "/v1/events", records: [], batchRecords: BATCH_RECORDS };
  readonly #flushes = new Set<{ upTo: number; resolve: (isDone: boolean) => void }>();
  readonly #deferred: (() => void)[] = [];
  readonly #unread: (() => void)[] = [];
  #unreadBytes = 0;
  #bytes = 0;
  #added = 0;
  #settling?: number;
  #timer?: NodeJS.Timeout;
  #isSending = false;
  #isClosed = false;
  #failure?: { why: string; since: number; pauseMillis: number; isLasting: boolean };

  constructor(gateway: Gateway, losses: Losses, room: number) {
    this.#gateway = gateway;
    this.#losses = losses;
    this.#room = room;
  }

  /** `settled` gets no receipt if the reply is dropped. */
  addReply(json: string, settled: Queued["settled"], isUrgent: boolean): void {
    this.#add(this.#replies, json, "reply", settled);
    if (isUrgent) this.hurry();
  }

  addEvent(json: string, kind: "tool call" | "outcome"): void {
    this.#add(this.#events, json, kind);
  }

  /** `read` adds a reply. Reading many at once costs a fraction of reading each, and no call waits for it. */
  readLater(read: () => void, heldBytes: number): void {
    this.#unread.push(read);
    this.#unreadBytes += heldBytes + OVERHEAD_BYTES;
    // A reply must have its place before the queue turns anything away.
    const room = Math.min(this.#room * SHARES["tool call"] - this.#bytes, MOST_UNREAD_BYTES);
    if (this.#isClosed || this.#unreadBytes > room) this.#readAll();
    else this.#sendIn(LINGER_MILLIS);
  }

  beforeNextSend(work: () => void): void {
    if (this.#isClosed) return void work();
    this.#deferred.push(work);
    this.#sendIn(LINGER_MILLIS);
  }

  /** Sends now, unless the gateway is failing. */
  hurry(): void {
    if (!this.#failure) void this.#send();
  }

  flush(seconds: number): Promise<boolean> {
    this.#runDeferred();
    return new Promise((resolve) => {
      const flush = {
        upTo: this.#added,
        resolve: (isDone: boolean) => {
          clearTimeout(timer);
          this.#flushes.delete(flush);
          if (!isDone) this.#warnOfBacklog();
          resolve(isDone);
        },
      };
      const timer = setTimeout(flush.resolve, Math.min(seconds * 1000, 2 ** 31 - 1), false);
      this.#flushes.add(flush);
      this.#resolveFlushes();
      void this.#send();
    });
  }

  /** Blocks until all is delivered, or for at most that long, and closes. */
  closeNow(seconds: number): void {
    const deadline = performance.now() + seconds * 1000;
    const left = () => deadline - performance.now();
    this.#isSending = true;
    this.#runDeferred();
    for (const lane of [this.#replies, this.#events]) {
      while (lane.records.length && left() > 0) {
        const batch = batchOf(lane);
        this.#settle(lane, batch, this.#gateway.postNow(lane.path, bodyOf(batch), left()));
        if (this.#failure?.isLasting) break;
        const pause = Math.min(this.#failure?.pauseMillis ?? 0, left());
        if (pause > 0) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, pause);
      }
    }
    this.close();
  }

  close(): void {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    this.#runDeferred();
    for (const lane of [this.#replies, this.#events]) {
      for (const record of this.#take(lane, Infinity)) this.#drop(record, "closed", this.#whyClosed());
    }
    this.#resolveFlushes();
  }

  #add(lane: Lane, json: string, kind: Queued["kind"], settled?: Queued["settled"]): void {
    const record = { json: Buffer.from(json), kind, settled, number: this.#settling ?? ++this.#added };
    if (this.#isClosed) this.#drop(record, "closed", this.#whyClosed());
    else if (this.#bytes + sizeOf(record) > this.#room * SHARES[kind]) {
      this.#drop(record, "queue_full", this.#failure?.why ?? "they come faster than the gateway takes them");
    } else {
      this.#bytes += sizeOf(record);
      lane.records.push(record);
      this.#sendIn(LINGER_MILLIS);
    }
  }

  #sendIn(millis: number): void {
    if (this.#timer || this.#isSending || this.#isClosed) return;
    this.#timer = outsideTurns(() => setTimeout(() => this.#send(), millis).unref());
  }

  async #send(): Promise<void> {
    if (this.#isSending) return;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#isSending = true;
    this.#runDeferred();
    let isBehind = false;
    for (const lane of [this.#replies, this.#events]) {
      if (!lane.records.length) continue;
      const batch = batchOf(lane);
      isBehind ||= batch.length < lane.records.length;
      const answer = await this.#gateway.ask(lane.path, bodyOf(batch));
      if (this.#isClosed) return;
      this.#settle(lane, batch, answer);
      if (this.#failure) break;
    }
    this.#isSending = false;
    this.#resolveFlushes();
    if (this.#bytes || this.#unread.length || this.#deferred.length) {
      this.#sendIn(this.#failure?.pauseMillis ?? (isBehind || this.#flushes.size ? 0 : LINGER_MILLIS));
    }
  }

  #settle(lane: Lane, batch: Queued[], answer: Answer): void {
    const receipts = receiptsIn(answer, batch.length);
    const isRefused = !receipts && (answer.status === 413 || answer.status === 400);
    if (!receipts && !isRefused) return void this.#fail(answer);
    this.#failure = undefined;
    if (isRefused && batch.length > 1) {
      lane.batchRecords = batch.length >> 1;
      return;
    }
    lane.batchRecords = Math.min(lane.batchRecords + 1 + (lane.batchRecords >> 3), BATCH_RECORDS);
    for (const [index, record] of this.#take(lane, batch.length).entries()) {
      const receipt = receipts?.[index];
      this.#settling = record.number;
      if (isRefused) this.#drop(record, "refused", this.#gateway.describe(answer));
      else if (receipt?.rejected) this.#drop(record, "invalid", `${record.kind}: ${receipt.rejected}`);
      else {
        this.delivered++;
        record.settled?.(receipt);
      }
    }
    this.#settling = undefined;
  }

  #fail(answer: Answer): void {
    const { status } = answer;
    const since = this.#failure?.since ?? performance.now();
    const pauseMillis = Math.min(
      (this.#failure?.pauseMillis ?? 50) * (1.5 + Math.random()),
      LONGEST_PAUSE_MILLIS,
    );
    // Only a person can mend these, so nobody should wait. The records are kept for when that is done.
    const isLasting = status > 0 && status < 500 && status !== 408 && status !== 429;
    this.#failure = { why: this.#gateway.describe(answer), since, pauseMillis, isLasting };
    if (isLasting || performance.now() - since > WARN_AFTER_MILLIS) this.#warnOfBacklog();
    if (isLasting) for (const flush of this.#flushes) flush.resolve(false);
  }

  #warnOfBacklog(): void {
    const count = this.#replies.records.length + this.#events.records.length;
    const why = this.#failure?.why ?? "it has not answered yet";
    this.#losses.warn(`holds ${count} records until the gateway takes them: ${why}`, why);
  }

  #whyClosed(): string {
    return this.#failure?.why ?? "the Emitter is closed";
  }

  #take(lane: Lane, count: number): Queued[] {
    const taken = lane.records.splice(0, count);
    for (const record of taken) this.#bytes -= sizeOf(record);
    return taken;
  }

  #drop(record: Queued, reason: DropReason, why: string): void {
    this.#losses.drop(reason, why, record.kind === "outcome");
    record.settled?.(undefined);
  }

  #readAll(): void {
    this.#unreadBytes = 0;
    for (const read of this.#unread.splice(0)) read();
  }

  #runDeferred(): void {
    this.#readAll();
    for (const work of this.#deferred.splice(0)) work();
  }

  #resolveFlushes(): void {
    if (!this.#flushes.size) return;
    const first = this.#replies.records[0]?.number ?? Infinity;
    const oldest = this.#events.records.reduce((least, { number }) => Math.min(least, number), first);
    for (const flush of this.#flushes) if (flush.upTo < oldest) flush.resolve(true);
  }
}

function sizeOf(record: Queued): number {
  return record.json.length + OVERHEAD_BYTES;
}

function batchOf({ records, batchRecords }: Lane): Queued[] {
  let bytes = 0;
  return records.slice(0, batchRecords).filter((record, index) => {
    bytes += record.json.length;
    return index === 0 || bytes <= BATCH_BYTES;
  });
}

function bodyOf(batch: Queued[]): Buffer {
  const body = Buffer.alloc(
    batch.reduce((bytes, { json }) => bytes + json.length + 1, 1),
    ",",
  );
  let end = 0;
  for (const { json } of batch) {
    body.set(json, end + 1);
    end += json.length + 1;
  }
  body.write("[");
  body.write("]", end);
  return body;
}

/** One for each record. Undefined unless the answer accounts for them all, as no proxy's page does. */
function receiptsIn({ status, text }: Answer, count: number): (Receipt | undefined)[] | undefined {
  if (status !== 200 && status !== 400) return undefined;
  try {
    const { replies, accepted, rejected } = JSON.parse(text);
    if (replies) return replies.length === count ? replies : undefined;
    if (accepted + rejected.length !== count) return undefined;
    const receipts = new Array(count);
    for (const { index, detail } of rejected) receipts[index] = { rejected: detail };
    return receipts;
  } catch {
    return undefined;
  }
}
