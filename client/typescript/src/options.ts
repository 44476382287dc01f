/** A turn's options, as the envelope of its events. What is wrong with them is warned of and left out. */

import { randomFillSync } from "node:crypto";
import { currentTraceId } from "./hooks/opentelemetry.js";
import { isName, isObject } from "./reading/skeleton.js";
import { MAX_LABELS, MAX_NAME_BYTES } from "./tables.js";

/** A small map of text that lets another process, in Python or TypeScript, open a child turn. */
export type Carrier = Record<string, string>;

export interface TurnOptions {
  /** Only a child turn can leave it out. */
  sessionId?: string | undefined;
  /** What to report by, such as `{ customer: "acme" }`. A child adds to its parent's. */
  labels?: Record<string, string | number | undefined> | undefined;
  /** From `Turn.carrier`. Other keys are ignored, so a request's headers will do. */
  parent?: Record<string, unknown> | Headers | undefined;
  /** The most model requests that this turn and its children in this process may make. */
  maxCalls?: number | undefined;
  /** No request starts once they have used this many tokens. The gateway counts them, so this may lag. */
  maxTokens?: number | undefined;
  /** Names one attempt, and is made up unless given. */
  runtimeJobId?: string | undefined;
  turnId?: string | undefined;
  generation?: number | undefined;
  traceId?: string | undefined;
  parentJobId?: string | undefined;
}

export interface Envelope {
  runtime_job_id: string;
  session_id: string;
  turn_id: string;
  generation: number;
  trace_id: string;
  parent_job_id: string | undefined;
  labels: Record<string, string> | undefined;
}

export type Complain = (problem: string) => void;

const ID_BYTES = 16;
const JOB = "turnstream-parent-job-id";
const SESSION = "turnstream-session-id";
const TRACE = "turnstream-trace-id";
const LABELS = "turnstream-labels";

export function text(option: string, value: unknown, complain: Complain): string | undefined {
  if (value == null) return undefined;
  const found = Number.isSafeInteger(value) || typeof value === "bigint" ? String(value) : value;
  if (typeof found === "string" && found && isName(found)) return found;
  complain(`${option}: expected text of 1 to ${MAX_NAME_BYTES} bytes`);
  return undefined;
}

export function wholeNumber(option: string, value: unknown, complain: Complain): number | undefined {
  if (value == null || value === Infinity) return undefined;
  if (Number.isSafeInteger(value) && (value as number) >= 0) return value as number;
  complain(`${option}: expected a whole number`);
  return undefined;
}

export function envelopeOf(
  options: TurnOptions,
  parent: Partial<Envelope> | undefined,
  complain: Complain,
): Envelope {
  const job = text("runtimeJobId", options.runtimeJobId, complain) ?? madeUpId();
  const session = text("sessionId", options.sessionId, complain) ?? parent?.session_id;
  if (!session) complain("sessionId: only a child turn can leave it out");
  return {
    runtime_job_id: job,
    session_id: session ?? job,
    turn_id: text("turnId", options.turnId, complain) ?? job,
    generation: wholeNumber("generation", options.generation, complain) ?? 0,
    trace_id:
      text("traceId", options.traceId, complain) ?? parent?.trace_id ?? currentTraceId() ?? madeUpId(),
    parent_job_id: text("parentJobId", options.parentJobId, complain) ?? parent?.runtime_job_id,
    labels: labelsOf(options.labels, parent?.labels, complain),
  };
}

export function carrierOf({ runtime_job_id, session_id, trace_id, labels }: Envelope): Carrier {
  const carrier: Carrier = { [JOB]: runtime_job_id, [SESSION]: session_id, [TRACE]: trace_id };
  const escaped = (one: string) => `\\u${one.charCodeAt(0).toString(16).padStart(4, "0")}`;
  // In ASCII, so that it can go in a header.
  if (labels) carrier[LABELS] = JSON.stringify(labels).replace(/[^ -~]/g, escaped);
  return carrier;
}

/** Undefined if it names no turn, as when the caller was in none. */
export function parentIn(given: TurnOptions["parent"], complain: Complain): Partial<Envelope> | undefined {
  if (!given) return undefined;
  const get = (key: string) =>
    typeof given.get === "function" ? given.get(key) : Reflect.get(Object(given), key);
  const job = text("parent", get(JOB), complain);
  if (!job) return undefined;
  let labels: unknown;
  try {
    labels = JSON.parse(get(LABELS) ?? "{}");
  } catch {
    complain("parent: expected its labels as JSON");
  }
  return {
    runtime_job_id: job,
    session_id: text("parent", get(SESSION), complain),
    trace_id: text("parent", get(TRACE), complain),
    labels: labelsOf(labels, undefined, complain),
  };
}

function labelsOf(own: unknown, inherited: Envelope["labels"], complain: Complain): Envelope["labels"] {
  if (own == null) return inherited;
  if (!isObject(own)) {
    complain("labels: expected an object");
    return inherited;
  }
  const kept = new Map(Object.entries(inherited ?? {}));
  for (const [key, given] of own instanceof Map ? own : Object.entries(own)) {
    const value = given === "" ? "" : text("labels", given, complain);
    if (value === undefined || !text("labels", key, complain)) continue;
    if (kept.size === MAX_LABELS && !kept.has(key)) complain(`labels: expected at most ${MAX_LABELS}`);
    else kept.set(key, value);
  }
  return kept.size ? Object.fromEntries(kept) : undefined;
}

// Asking for random bytes is slow, so that is done for many ids at once.
const random = Buffer.alloc(256 * ID_BYTES);
let randomLeft = 0;

function madeUpId(): string {
  randomLeft = (randomLeft || randomFillSync(random).length) - ID_BYTES;
  return random.toString("hex", randomLeft, randomLeft + ID_BYTES);
}
