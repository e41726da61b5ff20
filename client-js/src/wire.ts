/** Requests, replies and events, as both HTTP and the socket carry them. */

import { checkSize } from "./error.js";
import { toBytes } from "./bytes.js";

/** Above the largest page, even if every byte of its values needs an escape. */
export const MAX_REPLY_BYTES = 4 << 20;

const MAX_BODY_BYTES = 64 << 10;
const MAX_WAIT_MS = 55_000;

export interface Cancellable {
  /** Ends the call, which then throws the signal's reason. A write may have been stored. */
  signal?: AbortSignal | undefined;
}

export interface Request extends Cancellable {
  /** GET if absent. */
  method?: "POST" | "PUT";
  /** Below `/v1/`. */
  path: string;
  query?: Record<string, string | number | null | undefined>;
  body?: object;
  /** How long is left to wait. It is asked at each attempt, so that a failover adds nothing. */
  waitLeftMs?: (() => number) | undefined;
}

/** One attempt at a request. */
export interface Outgoing {
  method: string;
  /** From `/v1/`, with its query. */
  path: string;
  body: string | undefined;
  waitMs: number;
}

export interface Reply {
  status: number;
  body: unknown;
  retryAfter?: number | undefined;
}

export interface StreamEvent {
  event: string;
  data: unknown;
}

export function encode({ method, path, query, body, waitLeftMs }: Request): Outgoing {
  const waitMs = Math.ceil(Math.max(0, Math.min(waitLeftMs?.() ?? 0, MAX_WAIT_MS)));
  const parameters = Object.entries({ ...query, wait: waitLeftMs && `${waitMs}ms` })
    .filter(([, value]) => value !== undefined && value !== null)
    .map(([name, value]) => `${name}=${encodeURIComponent(String(value))}`);
  const json = body && JSON.stringify(body);
  checkSize("the request", toBytes(json ?? "").length, MAX_BODY_BYTES);
  const search = parameters.length > 0 ? `?${parameters.join("&")}` : "";
  return { method: method ?? "GET", path: `/v1/${path}${search}`, body: json, waitMs };
}

/** The JSON in `text`, or undefined if there is none. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

interface FieldTypes {
  string: string;
  "string?": string | null;
  number: number;
  boolean: boolean;
  array: unknown[];
  any: unknown;
}

/** Takes fields from a reply, and throws unless each has its type. */
export function fields<Shape extends Record<string, keyof FieldTypes>>(
  reply: unknown,
  shape: Shape,
): { [Name in keyof Shape]: FieldTypes[Shape[Name]] } {
  const taken = Object.entries(shape).map(([name, type]) => {
    const value = (Object(reply) as Record<string, unknown>)[name] ?? null;
    const found = Array.isArray(value) ? "array" : value === null ? "string?" : typeof value;
    if (type === "any" || type === found || type === `${found}?`) return [name, value];
    throw new TypeError(`${name} is missing or malformed`);
  });
  return Object.fromEntries(taken) as never;
}
