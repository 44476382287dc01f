// One copy of the code serves both module systems, so a program that mixes them has one current turn.
export type { Carrier, EmitterOptions, Tool, ToolCall, Turn, TurnOptions } from "./index.js";
export { Emitter, LimitExceeded } from "./index.js";
