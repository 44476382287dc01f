/** Programs and threads that a turn starts, whose model calls cannot be seen from here. */

import childProcess from "node:child_process";
import { syncBuiltinESMExports } from "node:module";
import { endpointAt } from "../reading/requests.js";
import { doubt, scope } from "../scope.js";
import { AGENT_PROGRAMS, HARMLESS_PROGRAMS, LAUNCHERS, SHELLS } from "../tables.js";
import type { Tally } from "../tally.js";
import { before } from "./wrap.js";

// The agent SDKs for JavaScript start a program that lies in their own package.
const AGENT_PACKAGE = /[\\/](@anthropic-ai[\\/]claude-(agent-sdk|code)|@openai[\\/]codex)/;
const UNKNOWN = "it made no model call that was seen, but started a program or a thread that may have";

export function hookPrograms(): void {
  before(
    childProcess.ChildProcess.prototype,
    "spawn",
    (turns, _, options: { file: string; args?: string[] }) =>
      lookAt(turns, [options.file, ...(options.args?.slice(1) ?? [])]),
  );
  for (const method of ["spawnSync", "execFileSync"]) {
    before(childProcess, method, (turns, _, file: string, args?: unknown) =>
      lookAt(turns, Array.isArray(args) ? [file, ...args] : ["sh", "-c", file]),
    );
  }
  before(childProcess, "execSync", (turns, _, line: string) => lookAt(turns, ["sh", "-c", line]));
  syncBuiltinESMExports();
  process.on("worker", () => {
    for (const turn of scope.getStore()?.turns ?? []) turn.doubtIfEmpty = UNKNOWN;
  });
}

function lookAt(turns: readonly Tally[], [file = "", ...args]: string[]): void {
  const name = nameOf(file);
  if (HARMLESS_PROGRAMS.has(name) || /^(--version|--help)$/.test(args.join())) return;
  const flag = SHELLS.has(name) ? args.findIndex((one) => /^(-[a-z]*c|\/c|-Command)$/.test(one)) : -1;
  if (flag >= 0) {
    // What follows an operator may be a command. In quotes it is not, and a needless doubt is the worst of it.
    for (const command of String(args[flag + 1]).split(/[;|\n(`]|(?<!>)&/)) {
      const words = command.split(/[\s"']+/).filter((word) => word && !/^\w+=/.test(word));
      if (words.length) lookAt(turns, words);
    }
    return;
  }
  const started = [file, ...(LAUNCHERS.has(name) ? args.slice(0, 6) : [])];
  const isAgent = started.some((one) => AGENT_PROGRAMS.has(nameOf(one)) || AGENT_PACKAGE.test(one));
  if (isAgent || (!LAUNCHERS.has(name) && args.some((one) => /^https?:/.test(one) && endpointAt(one)))) {
    doubt(turns, "it started an agent program, whose model calls cannot be read");
  }
  for (const turn of turns) turn.doubtIfEmpty = UNKNOWN;
}

function nameOf(path: string): string {
  return String(path)
    .replace(/^.*[\\/]/, "")
    .replace(/\.(exe|cmd|m?js)$|@.*/, "")
    .toLowerCase();
}
