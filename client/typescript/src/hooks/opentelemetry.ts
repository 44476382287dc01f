/** OpenTelemetry's API keeps its state in a global, so that its own copies agree. It need not be imported. */

import { scope } from "../scope.js";
import { wrap } from "./wrap.js";

const API = Symbol.for("opentelemetry.js.api.1");
const SPAN = Symbol.for("OpenTelemetry Context Key SPAN");
const MARK = "turnstream.counted";

let isMarking = false;

export function currentTraceId(): string | undefined {
  const id = Reflect.get(globalThis, API)?.context?.active?.().getValue(SPAN)?.spanContext().traceId;
  return id && /[^0]/.test(id) ? id : undefined;
}

/** Marks each span that starts in a turn, so that a gateway which gets it too does not count it again. */
export function markSpans(): void {
  const provider = isMarking ? undefined : Reflect.get(globalThis, API)?.trace;
  if (!provider) return;
  isMarking = true;
  const tracer = Object.getPrototypeOf(provider.getTracer("turnstream"));
  if (tracer === Object.prototype) return;
  wrap(
    tracer,
    "startSpan",
    (original) =>
      function (...args) {
        const span = original.apply(this, args);
        if (scope.getStore()) span?.setAttribute?.(MARK, true);
        return span;
      },
  );
}
