/** Counts what is lost, and warns without flooding the log. */

export type DropReason = "invalid" | "queue_full" | "refused" | "closed";

const REPEAT_MILLIS = 60_000;
const MOST_REMEMBERED = 256;

export class Losses {
  readonly drops: Partial<Record<DropReason, number>> = {};
  lostTurns = 0;
  readonly #log: (message: string) => void;
  readonly #warnedAt = new Map<string, number>();

  constructor(log: (message: string) => void = (message) => console.warn(message)) {
    this.#log = log;
  }

  drop(reason: DropReason, why: string, isOutcome: boolean): void {
    this.drops[reason] = (this.drops[reason] ?? 0) + 1;
    if (isOutcome) this.lostTurns++;
    this.warn(`drops records (${reason}): ${why}`);
  }

  /** Once a minute for each `topic`. */
  warn(message: string, topic = message): void {
    const now = performance.now();
    if (now - (this.#warnedAt.get(topic) ?? -Infinity) < REPEAT_MILLIS) return;
    if (this.#warnedAt.size === MOST_REMEMBERED) this.#warnedAt.clear();
    this.#warnedAt.set(topic, now);
    try {
      this.#log(`turnstream ${message.replace(/\p{Cc}/gu, " ")}`);
    } catch {
      // A logger's fault must not harm the turn.
    }
  }
}
