/** Programs and threads that a turn starts, whose model calls cannot be seen from here. */

import childProcess from "node:child_process";
import { syncBuiltinESMExports } from "node:module";
import { doubt, scope } from "../scope.js";
import { AGENT_PROGRAMS, HARMLESS_PROGRAMS } from "../tables.js";
import type { Tally } from "../tally.js";
import { before } from "./wrap.js";

const SHELL = /^(sh|bash|dash|zsh|cmd)$/;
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
  if (args.length === 1 && args[0] === "--version") return;
  const name = file.replace(/^.*[\\/]|\.(exe|cmd)$/g, "");
  if (SHELL.test(name) && args.some((one) => /^[-/]l?c$/.test(one))) {
    for (const command of String(args.at(-1)).split(/\s*(?:[;|\n(`]|&&)+\s*/)) {
      const words = command.split(/\s+/).filter((word) => word && !/^\w+=/.test(word));
      if (words.length) lookAt(turns, words);
    }
  } else if (!HARMLESS_PROGRAMS.has(name)) {
    if (AGENT_PROGRAMS.has(name) || [file, ...args.slice(0, 2)].some((one) => AGENT_PACKAGE.test(one))) {
      doubt(turns, "it started an agent program, whose model calls cannot be read");
    }
    for (const turn of turns) turn.doubtIfEmpty = UNKNOWN;
  }
}
