/**
 * Failover and retries: which gateway to ask next, and how long to pause first.
 *
 * Every request but a message to a room is safe to send twice, so writes are retried like reads.
 */

import { KeyquayError, hasCode, invalid } from "./error.js";
import { Gateway, type Reader } from "./gateway.js";
import { backoffMs, sleep, stopwatch } from "./time.js";
import type { Cancellable, Request } from "./wire.js";

/** The least time between two waits, should a gateway keep answering them early. */
const POLL_INTERVAL_MS = 500;

export interface Options {
  /** The token that the service's operator gave out. It is sent to every gateway. */
  token?: string | undefined;
  /** The seconds that one gateway may take over one request, on top of any wait. 15 by default. */
  timeout?: number | undefined;
  /** How many more times a call goes round the gateways after all have failed. 3 by default. */
  retries?: number | undefined;
}

export interface CallOptions extends Cancellable {
  /**
   * Without a majority of a key's copies, `quorum` (the default) fails, and `available` goes on and
   * says `degraded`. `one` reads a single copy.
   */
  consistency?: "quorum" | "available" | "one" | undefined;
}

export interface WaitOptions extends Cancellable {
  /** The most seconds to wait, after which the answer is what is there. It may be `Infinity`. */
  wait?: number | undefined;
}

/** A request, and what the caller has to say about its attempts. */
export interface Call extends Request, CallOptions {
  timeoutMs?: number | undefined;
  /** Set once an attempt at a write has ended without a clear answer. */
  doubt?: { mayHaveWritten: boolean } | undefined;
}

export class Gateways {
  readonly timeoutMs: number;
  readonly #retries: number;
  /** The one that last answered comes first. */
  #list: Gateway[];

  constructor(urls: (string | URL)[], { token, timeout = 15, retries = 3 }: Options) {
    token = token?.trim();
    if (urls.length === 0) throw invalid("a gateway must be given");
    if (/[^ -~]/.test(token ?? "")) throw invalid("token must be one line of ASCII text");
    if (!(timeout > 0 && retries >= 0)) {
      throw invalid("timeout must be seconds above zero, and retries zero or more");
    }
    this.#list = urls.map((url) => new Gateway(url, token));
    this.timeoutMs = 1000 * timeout;
    this.#retries = retries;
  }

  /** Gets the reply to `call` from whichever gateway will give one. */
  async call<T>(call: Call, read: Reader<T>): Promise<T> {
    const { consistency, timeoutMs = this.timeoutMs, doubt = { mayHaveWritten: false } } = call;
    const request = { ...call, query: { ...call.query, consistency } };
    const attempt = (gateway: Gateway): Promise<T> =>
      gateway.call(request, read, timeoutMs).catch((error: unknown) => {
        if (call.method && error instanceof KeyquayError) {
          doubt.mayHaveWritten ||= error.mayHaveWritten;
        }
        throw error;
      });
    try {
      return await this.failOver(attempt, call.signal);
    } catch (error) {
      // A caller that keeps the doubt has its own use for a refusal.
      throw !call.doubt && doubt.mayHaveWritten ? afterPossibleWrite(error) : error;
    }
  }

  /** Makes `attempt` at one gateway after another, until it succeeds or it is no use going on. */
  async failOver<T>(attempt: (gateway: Gateway) => Promise<T>, signal?: AbortSignal): Promise<T> {
    const now = stopwatch();
    // Each gateway still worth asking, with the time before which it must not be asked.
    const pending = new Map(this.#list.map((gateway) => [gateway, 0]));
    let failure: KeyquayError | undefined;
    for (let round = 0; ; round++) {
      for (const [gateway, notBefore] of pending) {
        if (notBefore > now()) continue;
        try {
          const answer = await attempt(gateway);
          this.#startWith(this.#list.indexOf(gateway));
          return answer;
        } catch (error) {
          if (!isWorthAnotherGateway(error)) throw error;
          this.passOver(gateway, error);
          const until = now() + 1000 * (error.retryAfter ?? 0);
          // Going to another gateway would only dodge a request to slow down.
          for (const [other, earlier] of pending) {
            if (other === gateway || isThrottling(error))
              pending.set(other, Math.max(earlier, until));
          }
          if (!error.transient) pending.delete(gateway);
          if (!failure || weight(error) >= weight(failure)) failure = error;
        }
      }
      const askedMs = Math.max(0, Math.min(...pending.values()) - now());
      if (round >= this.#retries || askedMs > this.timeoutMs) throw failure as KeyquayError;
      await sleep(askedMs + backoffMs(round), signal);
    }
  }

  /** Has the next call start with another gateway than the one that failed. */
  passOver(gateway: Gateway, error: KeyquayError): void {
    if (this.#list[0] === gateway && !isThrottling(error)) this.#startWith(1);
  }

  #startWith(index: number): void {
    this.#list = [...this.#list.slice(index), ...this.#list.slice(0, index)];
  }
}

export function isWorthAnotherGateway(error: unknown): error is KeyquayError {
  return (
    (error instanceof KeyquayError && error.transient) ||
    hasCode(error, "bad_reply", "forged", "wrong_clock")
  );
}

function isThrottling(error: KeyquayError): boolean {
  return error.problem?.status === 429;
}

/** Of several errors, the caller should see the heaviest. */
function weight(error: KeyquayError): number {
  if (error.code === "forged") return 3;
  if (error.mayHaveWritten || isThrottling(error)) return 2;
  return error.code === "unreachable" ? 0 : 1;
}

/** `error`, for a call of which an earlier request may have been written. */
export function afterPossibleWrite(error: unknown): unknown {
  if (!(error instanceof KeyquayError) || error.mayHaveWritten) return error;
  const message = `the write may have been stored, though the last try got ${error.code}`;
  return new KeyquayError("outcome_unknown", message, {
    retryAfter: error.retryAfter,
    cause: error,
  });
}

/** Turns "there is no such thing" from an error into an answer, if a majority stands behind it. */
export function nullIfAbsent(error: unknown): null {
  if (hasCode(error, "not_found", "empty_namespace") && !error.problem?.degraded) return null;
  throw error;
}

/**
 * Repeats a waiting request until its answer `isAwaited`, or the wait is over. One is not enough:
 * a gateway holds it for under a minute, and lets it go early when shutting down.
 */
export async function keepAsking<T>(
  { wait, signal }: WaitOptions,
  ask: (waitLeftMs?: () => number) => Promise<T>,
  isAwaited: (answer: T) => boolean,
): Promise<T> {
  if (wait === undefined) return ask();
  if (!(wait >= 0)) throw invalid("wait must be a number of seconds");
  const elapsed = stopwatch();
  const waitLeftMs = (): number => 1000 * wait - elapsed();
  for (;;) {
    const sinceAsked = stopwatch();
    const answer = await ask(waitLeftMs);
    if (isAwaited(answer) || waitLeftMs() <= 0) return answer;
    await sleep(Math.min(POLL_INTERVAL_MS - sinceAsked(), waitLeftMs()), signal);
  }
}
