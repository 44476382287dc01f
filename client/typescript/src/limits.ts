/** What stops a turn whose own code has asked for that. */

/** Thrown in place of a model request, and then by `Emitter.turn`, even if an SDK hid it. */
export class LimitExceeded extends Error {
  override readonly name = "LimitExceeded";
  /** "Payment Required", which retrying libraries know to be final. */
  readonly status = 402;
  readonly limit: "maxCalls" | "maxTokens" | "budget";

  constructor(limit: LimitExceeded["limit"], bound?: number) {
    super(limit === "budget" ? "the turn is over a budget" : `the turn has reached its ${limit} of ${bound}`);
    this.limit = limit;
  }
}
