/** Cuts a reply's bytes into records, however they are split on arrival, and keeps their skeletons. */

import { isObject, type Rule, Walker } from "./skeleton.js";

// With these, any one reply fits in a request to the gateway.
const MOST_RECORDS = 50_000;
const MOST_KEPT_BYTES = 8 << 20;
const MOST_HELD_BYTES = 256 << 20;
const FIRST_GATHERED_BYTES = 2 << 10;
const GATHERED_BYTES = 64 << 10;
const AWS_PRELUDE_BYTES = 12;
const AWS_KIND = /:(?:event|exception)-type..(.)(.+)/s;
const BOM = /^\xef\xbb\xbf/;

/** Its methods throw for a body that is not what it claims, or is too large. */
export class BodyReader {
  /** Unset until the first byte shows it, since some servers mislabel a stream. */
  framing?: "object" | "array" | "events";
  /** As JSON. */
  readonly records: string[] = [];
  readonly #rule: Rule;
  readonly #marks: RegExp | undefined;
  readonly #isAws: boolean;
  readonly #walker = new Walker();
  // One character for each byte, which is the cheapest copy and cannot split a character.
  #held = "";
  #lastHeld = "";
  #gathered?: Buffer;
  #gatheredBytes = 0;
  #keptBytes = 0;
  #isAfterCr = false;
  // Events that have no mark can only add to the output that has been seen.
  #isSkipping = false;

  constructor(rule: Rule, marks?: RegExp, isAws = false) {
    this.#rule = rule;
    this.#marks = marks;
    this.#isAws = isAws;
  }

  /** The provider's, for the reply. */
  get id(): string | undefined {
    return this.#walker.id;
  }

  get heldBytes(): number {
    return this.#held.length + (this.#gathered?.length ?? 0) + this.#keptBytes;
  }

  /** As `feed`, but later: reading many events at once costs a fraction of reading each as it comes. */
  gather(bytes: Uint8Array): void {
    if (this.#gatheredBytes + bytes.length > GATHERED_BYTES) this.#feedGathered();
    if (bytes.length > GATHERED_BYTES) return void this.feed(bytes);
    // A plain reply mostly fits in a short buffer, which is much quicker to get.
    this.#gathered ??= Buffer.allocUnsafe(FIRST_GATHERED_BYTES);
    if (this.#gatheredBytes + bytes.length > this.#gathered.length) {
      const short = this.#gathered;
      this.#gathered = Buffer.allocUnsafe(GATHERED_BYTES);
      this.#gathered.set(short);
    }
    this.#gathered.set(bytes, this.#gatheredBytes);
    this.#gatheredBytes += bytes.length;
  }

  #feedGathered(): void {
    if (this.#gathered) this.feed(this.#gathered.subarray(0, this.#gatheredBytes));
    this.#gatheredBytes = 0;
  }

  feed(bytes: Uint8Array): void {
    const buffer = Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    let text = buffer.toString("latin1");
    if (!this.framing) {
      if (!this.#isAws) text = text.replace(/^[ \r\n\t\xef\xbb\xbf]+/, "");
      if (!text) return;
      this.framing = text[0] === "{" ? "object" : text[0] === "[" ? "array" : "events";
    }
    if (this.framing !== "events") this.#held += text;
    else if (this.#isAws) this.#feedAws(text);
    else this.#feedEvents(text);
    if (this.#held.length > MOST_HELD_BYTES) throw new RangeError();
  }

  /** What was cut short gives no record. */
  end(): void {
    this.#feedGathered();
    const rest = this.#held;
    this.#held = "";
    if (!rest || (this.framing === "events" && this.#isAws)) return;
    try {
      if (this.framing === "events") this.#readEvents(`${rest}\n\n`);
      else if (this.framing === "object") this.#keep(parse(rest));
      else for (const record of parse(rest) as unknown[]) this.#keep(record);
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
    }
  }

  #feedEvents(given: string): void {
    let text = given;
    if (this.#isAfterCr || text.includes("\r")) {
      text = (this.#isAfterCr && text[0] === "\n" ? text.slice(1) : text).replace(/\r\n?/g, "\n");
      if (given) this.#isAfterCr = given.endsWith("\r");
    }
    // Searches only what is new, so that a long event costs no more than its length.
    const found = text.lastIndexOf("\n\n");
    const end = found >= 0 ? found + 2 : this.#lastHeld === "\n" && text[0] === "\n" ? 1 : 0;
    if (end) {
      const events = this.#held + text.slice(0, end);
      this.#held = "";
      this.#readEvents(events);
    }
    this.#held += text.slice(end);
    this.#lastHeld = text.at(-1) ?? this.#lastHeld;
  }

  #readEvents(events: string): void {
    for (let start = 0; start < events.length; ) {
      if (this.#isSkipping) {
        const mark = events.slice(start).search(this.#marks as RegExp);
        if (mark < 0) return;
        start = Math.max(start, events.lastIndexOf("\n\n", start + mark));
      }
      const end = events.indexOf("\n\n", start + 1);
      if (end < 0) return;
      let data = "";
      for (const line of events.slice(start, end).replace(BOM, "").split("\n")) {
        if (line.startsWith("data:")) data += line.slice(5);
      }
      this.#readEvent(data.trimStart());
      start = end + 2;
    }
  }

  #feedAws(text: string): void {
    let held = this.#held + text;
    while (held.length >= AWS_PRELUDE_BYTES) {
      const prelude = Buffer.from(held.slice(0, 8), "latin1");
      const [size, payloadStart] = [prelude.readUInt32BE(0), AWS_PRELUDE_BYTES + prelude.readUInt32BE(4)];
      if (size <= payloadStart || size > MOST_HELD_BYTES) throw new RangeError();
      if (held.length < size) break;
      const [, length, rest] = AWS_KIND.exec(held.slice(AWS_PRELUDE_BYTES, payloadStart)) ?? [];
      const kind = rest?.slice(0, length?.charCodeAt(0));
      const payload = held.slice(payloadStart, size - 4); // less its checksum
      held = held.slice(size);
      if (kind === "chunk") this.#readEvent(atob(JSON.parse(payload).bytes));
      else if (kind) this.#readEvent(`{"${kind}":${payload}}`);
    }
    this.#held = held;
  }

  #readEvent(data: string): void {
    if (data[0] !== "{") return;
    const isUnmarked = this.#marks?.test(data) === false;
    if (isUnmarked && this.#isSkipping) return;
    this.#walker.sawOutput = false;
    this.#keep(parse(data));
    this.#isSkipping = isUnmarked && this.#walker.sawOutput;
  }

  #keep(record: unknown): void {
    if (!isObject(record)) return;
    const kept = JSON.stringify(this.#walker.reduce(record, this.#rule));
    this.#keptBytes += kept.length;
    if (this.records.push(kept) > MOST_RECORDS || this.#keptBytes > MOST_KEPT_BYTES) throw new RangeError();
  }
}

function parse(bytes: string): unknown {
  const isAscii = Buffer.byteLength(bytes) === bytes.length;
  return JSON.parse(isAscii ? bytes : Buffer.from(bytes, "latin1").toString());
}
