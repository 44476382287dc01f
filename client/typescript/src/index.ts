import { install } from "./hooks/index.js";

export type { EmitterOptions } from "./emitter.js";
export { Emitter } from "./emitter.js";
export { LimitExceeded } from "./limits.js";
export type { Carrier, TurnOptions } from "./options.js";
export type { Tool, ToolCall, Turn } from "./turn.js";

// On import, because some SDKs keep the `fetch` that they find when a client is made.
install();
