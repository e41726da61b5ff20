/** What can go wrong, and whether anything may have been written when it did. */

/** The JSON API's codes, and then those of failures that only a client can see. */
export type ErrorCode =
  | "invalid_request"
  | "unauthorized"
  | "banned"
  | "bad_signature"
  | "not_found"
  | "empty_namespace"
  | "removed"
  | "stale_sequence"
  | "claimed"
  | "claim_lost"
  | "replaced"
  | "too_large"
  | "over_capacity"
  | "rate_limited"
  | "blocked"
  | "unavailable"
  | "outcome_unknown"
  | "unreachable"
  | "no_reply"
  | "bad_reply"
  | "forged"
  | "wrong_clock"
  | "closed"
  | "insecure_context";

export interface ErrorDetails {
  problem?: Record<string, unknown> | undefined;
  retryAfter?: number | undefined;
  cause?: unknown;
}

const BUSY = ["over_capacity", "rate_limited", "unavailable", "outcome_unknown"];

/** Why a call failed, after any retries. It never holds a token or a secret. */
export class KeyquayError extends Error {
  override readonly name = "KeyquayError";
  readonly code: ErrorCode;
  /** The gateway's problem document, if it sent one. */
  readonly problem: Record<string, unknown> | undefined;
  /** The seconds for which the gateway asked to be left alone, if it did. */
  readonly retryAfter: number | undefined;

  constructor(code: ErrorCode, message: string, details: ErrorDetails = {}) {
    super(message, details);
    this.code = code;
    this.problem = details.problem;
    this.retryAfter = details.retryAfter;
  }

  /** Whether the same call might succeed later, with nothing changed but the service's health. */
  get transient(): boolean {
    return [...BUSY, "unreachable", "no_reply"].includes(this.code);
  }

  /** Whether a call that writes may have taken effect all the same. If not, nothing has changed. */
  get mayHaveWritten(): boolean {
    return ["outcome_unknown", "no_reply", "bad_reply"].includes(this.code);
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is KeyquayError {
  return error instanceof KeyquayError && codes.includes(error.code);
}

export function invalid(message: string): KeyquayError {
  return new KeyquayError("invalid_request", message);
}

/** A bare value in the place of the options, as in `put(key, value, 60)`, would otherwise be ignored. */
export function named<Options extends object>(options: Options): Options {
  if (options && typeof options === "object" && !Array.isArray(options)) return options;
  throw invalid("options must be named in an object, as in { ttl: 60 } or { to: id }");
}

export function checkSize(what: string, bytes: number, limit: number): void {
  if (bytes > limit) {
    throw new KeyquayError("too_large", `${what} is ${bytes} bytes; the limit is ${limit}`);
  }
}

export function noReply(gateway: string, cause?: unknown): KeyquayError {
  return new KeyquayError("no_reply", `no reply from ${gateway}`, { cause });
}

export function badReply(gateway: string, reason: string): KeyquayError {
  const message = `${gateway} does not answer as a Keyquay gateway: ${reason}`;
  return new KeyquayError("bad_reply", message);
}

export function forged(): KeyquayError {
  const message = "the gateway sent a record that does not match its hash or signature";
  return new KeyquayError("forged", message);
}

/** The error for a reply that is not a success, whether a gateway or its proxy gave it. */
export function refusal(
  gateway: string,
  isWrite: boolean,
  { status, body, retryAfter }: { status: number; body: unknown; retryAfter?: number | undefined },
): KeyquayError {
  const problem = Object(body) as Record<string, unknown>;
  const { code, detail } = problem;
  const isBusy = status === 429 || status >= 500;
  // Other software writes problem documents too, with codes of its own.
  if (typeof code === "string" && typeof detail === "string" && (!isBusy || BUSY.includes(code))) {
    return new KeyquayError(code as ErrorCode, detail, { problem, retryAfter });
  }
  if (!isBusy) return badReply(gateway, `its status is ${status}`);
  // A proxy may have passed the request on before it gave up.
  const meaning = isWrite ? "outcome_unknown" : status === 429 ? "rate_limited" : "unavailable";
  const message = `${gateway} answered ${status}`;
  return new KeyquayError(meaning, message, { problem: { status }, retryAfter });
}
