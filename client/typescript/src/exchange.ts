/** One model request and its reply, as a hook sees them. Nothing here throws into the program. */

import zlib from "node:zlib";
import { BodyReader } from "./reading/body.js";
import type { ModelRequest } from "./reading/requests.js";
import { Walker } from "./reading/skeleton.js";
import { FAILED_REPLY, HEADERS, MARKS, REFUSED, REFUSED_BY_PROVIDER, REPLIES } from "./tables.js";
import type { Slot, Tally } from "./tally.js";

// Of Node and of Bun.
const NEVER_CONNECTED =
  /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|ConnectionRefused|ERR_INVALID_URL)$|CERT|_VERIFY_/;
const MOST_UNPACKED_BYTES = 256 << 20;
const NOTHING = {};

/** What is sent of a reply. */
export interface Reply {
  /** Of the JSON that is posted. */
  readonly members: string;
  /** Only of one that came whole. */
  readonly id?: string | undefined;
  readonly records: readonly string[];
  /** Why it could not be read. */
  readonly fault?: string | undefined;
}

export class Exchange {
  /** Of the answer, once its headers have come. */
  status?: number;
  readonly request: ModelRequest;
  #slots: Slot[] | undefined;
  #members = "";
  #body?: BodyReader;
  #encoding = "";
  #packed: Uint8Array[] = [];
  #cutBy?: string | undefined;
  #reply?: Reply;

  /** Counts the request in each of these turns. */
  constructor(turns: readonly Tally[], request: ModelRequest) {
    this.request = request;
    this.#slots = turns.map((turn) => turn.begin(this));
  }

  get isOpen(): boolean {
    return this.#slots !== undefined;
  }

  /** How much it holds until it is read. */
  get heldBytes(): number {
    const unpacked = this.request.heldBytes + (this.#body?.heldBytes ?? 0);
    return this.#packed.reduce((bytes, piece) => bytes + piece.length, unpacked);
  }

  /** `headers` have names in lower case. Unless `isDecoded`, the body will be fed as it is on the wire. */
  answered(status: number, headers: Iterable<[string, string]>, isDecoded: boolean): void {
    if (!this.#slots) return;
    this.status = status;
    const { format, isProviders } = this.request.endpoint;
    let kept: Record<string, unknown> | undefined;
    let isAws = false;
    for (const [name, value] of headers) {
      if (name === "content-type") isAws = value.includes("amazon.eventstream");
      else if (name === "content-encoding" && !isDecoded) this.#encoding = value.trim().toLowerCase();
      else if (HEADERS.test(name)) kept = { ...kept, [name]: new Walker().reduce(value, "word") };
    }
    this.#members = `,"status":${status},"headers":${kept ? JSON.stringify(kept) : "{}"}`;
    if (status >= 400) {
      this.#body = new BodyReader(FAILED_REPLY);
      // An SDK may try again at once, without reading the error.
      if ((isProviders ? REFUSED_BY_PROVIDER : REFUSED).has(status)) {
        for (const slot of this.#slots ?? []) slot.turn.uncount(slot);
      }
    } else if (status >= 300) this.withdraw();
    else if (format) this.#body = new BodyReader(REPLIES[format] ?? NOTHING, MARKS[format], isAws);
    else this.end();
  }

  feed(bytes: Uint8Array): void {
    if (!(this.#slots && this.#body)) return;
    try {
      if (this.#encoding) this.#packed.push(Buffer.from(bytes));
      else this.#body.gather(bytes);
    } catch (fault) {
      this.#keep(this.#unreadable(fault));
      this.end();
    }
  }

  /** Takes the reply as it stands. `cutBy` says why it did not come to its end. */
  end(cutBy?: "incomplete" | "timeout" | "connection"): void {
    if (this.#slots) this.#cutBy = cutBy;
    for (const slot of this.#settle()) slot.turn.post(slot, this);
  }

  /** After its end. */
  read(): Reply {
    return this.#reply ?? this.#keep(this.#readBody());
  }

  fail(error: unknown): void {
    const { name, code, cause } = (error ?? {}) as { name?: unknown; code?: unknown; cause?: Error };
    const codes = [code, (cause as { code?: unknown } | undefined)?.code].map(String);
    if (this.status === undefined && codes.some((one) => NEVER_CONNECTED.test(one))) this.withdraw();
    else if (/timeout/i.test(`${String(name)} ${codes}`)) this.end("timeout");
    else this.end(name === "AbortError" || !(error instanceof Error) ? "incomplete" : "connection");
  }

  /** Nothing was served. */
  withdraw(): void {
    for (const slot of this.#settle()) slot.turn.withdraw(slot);
  }

  #readBody(): Reply {
    const body = this.#body;
    const isError = (this.status ?? 0) >= 400;
    try {
      if (this.#packed.length) body?.feed(unpack(Buffer.concat(this.#packed), this.#encoding));
      body?.end();
    } catch (fault) {
      // An error's status says enough without its body.
      if (!isError) return this.#unreadable(fault);
    }
    let members = this.#members + (this.#cutBy ? `,"cut_by":"${this.#cutBy}"` : "");
    if (body?.framing) members += `,"framing":"${body.framing}","records":[${body.records.join()}]`;
    return { members, id: this.#cutBy || isError ? undefined : body?.id, records: body?.records ?? [] };
  }

  #unreadable(fault: unknown): Reply {
    // Only the fault's name: its message could quote the reply.
    return { members: `${this.#members},"cut_by":"incomplete"`, records: [], fault: (fault as Error).name };
  }

  #keep(reply: Reply): Reply {
    this.#reply = reply;
    this.#body = undefined;
    this.#packed = [];
    return reply;
  }

  #settle(): Slot[] {
    const slots = this.#slots ?? [];
    this.#slots = undefined;
    return slots;
  }
}

/** Gives as much as there is of a body that was cut short. */
function unpack(packed: Uint8Array, encoding: string): Uint8Array {
  const { Z_SYNC_FLUSH, BROTLI_OPERATION_FLUSH } = zlib.constants;
  const options = { maxOutputLength: MOST_UNPACKED_BYTES, finishFlush: Z_SYNC_FLUSH };
  if (encoding === "identity") return packed;
  if (encoding === "br") {
    return zlib.brotliDecompressSync(packed, { ...options, finishFlush: BROTLI_OPERATION_FLUSH });
  }
  if (encoding === "zstd")
    return Reflect.get(zlib, "zstdDecompressSync")(packed, { ...options, finishFlush: 1 });
  const isRaw = encoding === "deflate" && ((packed[0] ?? 0) & 0x0f) !== 8;
  return (isRaw ? zlib.inflateRawSync : zlib.unzipSync)(packed, options);
}
