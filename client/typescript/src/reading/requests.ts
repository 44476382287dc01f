/** Whether a request asks a model for something. What does not is never reported, nor is its reply. */

import {
  AZURE_DEPLOYMENT,
  CONVERSATION,
  ENDPOINTS,
  MODEL_MEMBERS,
  OTHER_MODEL_HOSTS,
  PROVIDER_URLS,
  REQUEST,
  SHARED_HOSTS,
} from "../tables.js";
import { isObject, Walker } from "./skeleton.js";

export interface Endpoint {
  readonly host: string;
  readonly isProviders: boolean;
  /** Null for a paid endpoint whose usage cannot be read. */
  readonly format: string | null;
  readonly inputs: readonly string[];
  readonly namesModel: boolean;
  /** What the gateway is told. Another host's path may hold a key, so it gets only the part that matched. */
  readonly url: string;
}

export interface ModelRequest {
  readonly endpoint: Endpoint;
  /** How much of its text it holds. */
  readonly heldBytes: number;
  /** Of the JSON that is posted. */
  members(): string;
}

const MOST_CACHED = 1024;
const MOST_HELD_BYTES = 16 << 10;
const cached = new Map<string, Endpoint | undefined>();
const walker = new Walker();

export function withoutQuery(url: string): string {
  const end = url.search(/[?#]/);
  return end < 0 ? url : url.slice(0, end);
}

export function isModelHost(url: string): boolean {
  return OTHER_MODEL_HOSTS.test(url) || (PROVIDER_URLS.test(url) && !SHARED_HOSTS.test(url));
}

export function endpointAt(given: string): Endpoint | undefined {
  const known = cached.get(given);
  if (known) return known;
  const url = withoutQuery(given);
  if (!cached.has(url)) {
    if (cached.size === MOST_CACHED) cached.clear();
    cached.set(url, URL.canParse(url) ? findEndpoint(new URL(url)) : undefined);
  }
  return cached.get(url);
}

function findEndpoint({ origin, host, pathname }: URL): Endpoint | undefined {
  const path = unescape(pathname);
  for (const { format, inputs, pattern } of ENDPOINTS) {
    const found = pattern.exec(path);
    if (!found) continue;
    const deployment = AZURE_DEPLOYMENT.exec(path)?.[0].slice(0, -1) ?? "";
    if (found.groups?.model === "count-tokens") return undefined;
    const isOwn = PROVIDER_URLS.test(origin + path);
    const url = origin + (isOwn ? pathname : encodeURI(deployment + found[0]));
    return {
      host,
      isProviders: isOwn,
      format,
      inputs,
      namesModel: !!(found.groups?.model || deployment),
      url,
    };
  }
  return undefined;
}

/**
 * It errs towards a call, and the gateway has the last word.
 * "unreadable" is for what may be one, but has no JSON to show it: a form, or a compressed body.
 */
export function readRequest(endpoint: Endpoint, text: string): ModelRequest | "unreadable" | undefined {
  let body: unknown;
  try {
    body = JSON.parse(text);
  } catch {
    const isModelsAlone = endpoint.isProviders || endpoint.namesModel || !endpoint.inputs.length;
    return isModelsAlone || /^\s*\{|"model"|^[^=]?\ufffd/.test(text) ? "unreadable" : undefined;
  }
  if (!isObject(body) || !isForModel(endpoint, body)) return undefined;
  if (text.length > MOST_HELD_BYTES) return reduced(endpoint, membersOf(endpoint, body, text));
  let members: string | undefined;
  return { endpoint, heldBytes: text.length, members: () => (members ??= membersOf(endpoint, body, text)) };
}

function reduced(endpoint: Endpoint, members: string): ModelRequest {
  return { endpoint, heldBytes: 0, members: () => members };
}

/** It uses `body` up. */
function membersOf(endpoint: Endpoint, body: Record<string, unknown>, text: string): string {
  const kept = walker.reduce(body, REQUEST) as Record<string, unknown>;
  let members = `"url":${JSON.stringify(endpoint.url)},"request":${JSON.stringify(kept)}`;
  const measured = CONVERSATION.filter((key) => body[key]);
  const sent = measured.find((key) => Array.isArray(body[key]) && endpoint.inputs.includes(key));
  if (sent) members += `,"omitted_messages":${Math.max((body[sent] as unknown[]).length - 1, 0)}`;
  // Writing a long conversation again would cost more than parsing it did, so it is the rest that is written.
  const whole = Buffer.byteLength(/": |\\u/.test(text.slice(0, 64)) ? JSON.stringify(body) : text);
  for (const key of measured) body[key] = kept[key];
  return `${members},"omitted_bytes":${whole - Buffer.byteLength(JSON.stringify(body))}`;
}

function isForModel(endpoint: Endpoint, body: Record<string, unknown>): boolean {
  const { inputs, namesModel, isProviders } = endpoint;
  const hasInput = !inputs.length || inputs.some((key) => body[key] != null);
  return hasInput && (namesModel || isProviders || MODEL_MEMBERS.some((key) => body[key]));
}
