/** Reduces JSON to its skeleton, by the rules in `tables.ts`. It knows no provider's format. */

import { ERROR_PHRASES, ERROR_WORDS, IN_COUNTS, MAX_NAME_BYTES } from "../tables.js";

export type Rule = string | { readonly [member: string]: Rule };
type Members = Record<string, unknown>;

/** A rule in one shape, since looking in the table's many shapes of object is slow. */
interface Branch {
  readonly members: ReadonlyMap<string, Branch | string>;
  /** The members for a value of that `type`. */
  readonly ifType: ReadonlyMap<unknown, Branch["members"]>;
  readonly oneOf: readonly unknown[];
  readonly otherwise: string;
  readonly isFirstOnly: boolean;
}

const WORD = /^[\w.:+-]{0,64}$/;
const NUMBER = /^(\d[\d.eE+-]{0,40})?$/;
const COUNTS_KEY = /^[a-z]\w{0,63}$/;
const DEEPEST_COUNTS = 6;
const UNREAD = "?";

const branches = new Map<Rule, Branch>();
const inCounts = membersOf(IN_COUNTS);

export function isObject(value: unknown): value is Members {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function isName(text: string): boolean {
  const fits = text.length * 3 <= MAX_NAME_BYTES || Buffer.byteLength(text) <= MAX_NAME_BYTES;
  return fits && text.isWellFormed();
}

export class Walker {
  /** Some value that it has reduced was a model's output. */
  sawOutput = false;
  /** The first id that it has seen. */
  id?: string;

  reduce(value: unknown, rule: Rule): unknown {
    return this.#reduce(value, prepared(rule));
  }

  #reduce(value: unknown, rule: Branch | string): unknown {
    if (typeof rule === "string") return this.#leaf(value, rule);
    if (Array.isArray(value)) {
      const items = rule.isFirstOnly ? value.slice(0, 1) : value;
      return items.map((item) => (Array.isArray(item) ? filled(item) : this.#reduce(item, rule)));
    }
    if (!isObject(value)) return rule.oneOf.includes(value) ? value : this.#leaf(value, rule.otherwise);
    const members = (rule.ifType.size && rule.ifType.get(value.type)) || rule.members;
    let kept: Members | undefined;
    for (const key in value) {
      const below = members.get(key);
      if (below === undefined) continue;
      kept ??= {};
      kept[key] = this.#reduce(value[key], below);
    }
    return kept ?? filled(value);
  }

  #leaf(value: unknown, leaf: string): unknown {
    if (value === null) return null;
    if (leaf === "counts") return this.#counts(value, 0);
    if (leaf === "distinct" && Array.isArray(value)) {
      return [...new Set(value)].map((one, index) => (one && typeof one === "string" ? `${index}` : null));
    }
    if (leaf === "written") this.sawOutput ||= !isEmpty(value);
    if (typeof value === "number" && (leaf === "word" || leaf === "error_word")) return exact(value);
    if (typeof value !== "string" || !value) return filled(value);
    if (leaf !== "error_phrase" && leaf !== "filled" && leaf !== "written" && !isName(value)) return true;
    switch (leaf) {
      case "id":
        this.id ??= value;
        return value;
      case "name":
        return value;
      case "word":
        return WORD.test(value) ? value : UNREAD;
      case "error_word":
        return WORD.test(value) && (/^\d{3}$/.test(value) || isErrorWord(value)) ? value : UNREAD;
      case "error_phrase":
        return ERROR_PHRASES.flatMap((one) => one.exec(value.slice(0, 500))?.[0] ?? []).join("; ") || UNREAD;
      default:
        return filled(value);
    }
  }

  #counts(value: unknown, depth: number): unknown {
    if (typeof value === "number") return exact(value);
    if (typeof value === "string") return NUMBER.test(value) ? value : UNREAD;
    if (depth === DEEPEST_COUNTS) return filled(value);
    if (Array.isArray(value)) return value.map((item) => this.#counts(item, depth + 1));
    if (!isObject(value)) return value;
    const kept: Members = {};
    let renamed = 0;
    for (const key in value) {
      const rule = inCounts.get(key);
      kept[COUNTS_KEY.test(key) ? key : `_${renamed++}`] = rule
        ? this.#reduce(value[key], rule)
        : this.#counts(value[key], depth + 1);
    }
    return kept;
  }
}

function prepared(rule: Rule): Branch | string {
  if (typeof rule === "string") return rule;
  let branch = branches.get(rule);
  if (!branch) {
    const types = Object.entries(rule.$if_type ?? {});
    branch = {
      members: membersOf(rule),
      ifType: new Map(types.map(([type, further]) => [type, membersOf(rule, further)])),
      oneOf: typeof rule.$one_of === "string" ? rule.$one_of.split(" ") : [],
      otherwise: typeof rule.$otherwise === "string" ? rule.$otherwise : "filled",
      isFirstOnly: "$first" in rule,
    };
    branches.set(rule, branch);
  }
  return branch;
}

function membersOf(...rules: Rule[]): Branch["members"] {
  const members = rules.flatMap((rule) => Object.entries(rule)).filter(([key]) => key[0] !== "$");
  return new Map(members.map(([key, below]) => [key, prepared(below)]));
}

function isEmpty(value: unknown): boolean {
  if (Array.isArray(value)) return value.length === 0;
  if (!isObject(value)) return !value;
  for (const _ in value) return false;
  return true;
}

/** A value of the same type, which is empty if this one is. */
function filled(value: unknown): unknown {
  if (isEmpty(value) || value === true) return value;
  if (typeof value === "string") return "x";
  if (typeof value === "number") return 1;
  return Array.isArray(value) ? [1] : { _: 1 };
}

/** Parsing has rounded a larger number, so it becomes one that is no count. */
function exact(value: number): number {
  return Math.abs(value) <= Number.MAX_SAFE_INTEGER ? value : -1;
}

function isErrorWord(text: string): boolean {
  const letters = text.toLowerCase().replace(/[^a-z]/g, "");
  return ERROR_WORDS.has(letters.replace(/exception$/, "").replace(/error$/, ""));
}
