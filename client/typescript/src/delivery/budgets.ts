/** Follows who is over a budget in the background, so that no call waits for the network. */

import { createHash } from "node:crypto";
import type { Envelope } from "../options.js";
import type { Gateway } from "./gateway.js";

const POLL_MILLIS = 2000;
const FAILURES_BEFORE_WARNING = 3;

export class BudgetWatch {
  readonly #gateway: Gateway;
  readonly #warn: (message: string) => void;
  // Digests of those who are over, to when that ends. An outage leaves them as they were.
  #over = new Map<string, number>();
  #version?: string | undefined;
  #failures = 0;
  #isStopped = false;

  constructor(gateway: Gateway, warn: (message: string) => void) {
    this.#gateway = gateway;
    this.#warn = warn;
    void this.#poll();
  }

  get isAnyoneOver(): boolean {
    return this.#over.size > 0;
  }

  isOver(subjects: readonly string[]): boolean {
    const now = Date.now();
    return subjects.some((subject) => (this.#over.get(subject) ?? 0) > now);
  }

  /** The digests of all that a turn falls under, as `subjects_of` in `model/alert.py` gives them. */
  subjectsOf({ labels, session_id }: Envelope, jobs: readonly (string | undefined)[]): string[] {
    const turns = [...new Set(jobs)].flatMap((job) => (job ? [["turn", job]] : []));
    const narrower = [[], ["session", session_id], ...turns];
    const owners = [["", ""], ...Object.entries(labels ?? {})];
    return owners.flatMap((whose) => narrower.map((within) => digest([...whose, ...within])));
  }

  stop(): void {
    this.#isStopped = true;
  }

  async #poll(): Promise<void> {
    if (this.#isStopped) return;
    const headers = this.#version ? { "if-none-match": this.#version } : {};
    const answer = await this.#gateway.ask("/v1/alerts", undefined, headers as Record<string, string>);
    try {
      if (answer.status !== 304) {
        this.#over = new Map(Object.entries(JSON.parse(answer.text).over));
        this.#version = answer.etag;
      }
      this.#failures = 0;
    } catch {
      if (++this.#failures >= FAILURES_BEFORE_WARNING) {
        this.#warn(`cannot learn who is over a budget: ${this.#gateway.describe(answer)}`);
      }
    }
    setTimeout(() => this.#poll(), POLL_MILLIS).unref();
  }
}

function digest(parts: string[]): string {
  const framed = parts.map((part) => `${Buffer.byteLength(part)}:${part}`).join("");
  return createHash("sha256").update(framed).digest("hex").slice(0, 24);
}
