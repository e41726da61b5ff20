/** Keeping something alive, by renewing it three times a TTL. */

import { KeyquayError, hasCode } from "./error.js";
import type { Persistent } from "./follow.js";
import { Scope, type Stopwatch, backoffMs, sleep, stopwatch } from "./time.js";
import type { Cancellable } from "./wire.js";

/** However short the TTL, a gateway gets this long to answer a renewal. */
const SHORTEST_TIMEOUT_MS = 2000;

/** With this share of its TTL left, a claim that has not been renewed counts as lost. */
const NOTICE_SHARE = 1 / 6;

export interface LeaseOptions extends Persistent {
  /** The seconds for which it outlives this program. 60 by default. */
  ttl?: number | undefined;
  /** Gives up on getting it. Once it has been got, only `release` lets it go. */
  signal?: AbortSignal | undefined;
}

/** What one renewal is allowed. */
export interface Limits extends Cancellable {
  timeoutMs?: number;
}

/** Something that expires unless it is renewed. */
export interface Renewable extends Persistent {
  /** Gives the seconds granted. */
  renew(limits: Limits): Promise<number>;
  withdraw(): Promise<unknown>;
  /** Whether somebody else may have it after a lapse, so that a lapse is the end. */
  isExclusive?: boolean;
}

/** A life that was granted, counted from when it was asked for. */
export interface Term {
  age: Stopwatch;
  ttlMs: number;
}

export async function renewed(thing: Renewable, limits: Limits): Promise<Term> {
  const age = stopwatch();
  return { age, ttlMs: 1000 * Math.max(1, await thing.renew(limits)) };
}

/** Gets a lease. If that fails, it takes away whatever may have been left, which nobody else could. */
export async function lease(thing: Renewable, signal: AbortSignal | undefined): Promise<Lease> {
  signal?.throwIfAborted();
  const term = await renewed(thing, { signal }).catch((error: unknown) => {
    const isInDoubt = signal?.aborted || (error instanceof KeyquayError && error.mayHaveWritten);
    if (isInDoubt) thing.withdraw().catch(() => {});
    throw error;
  });
  return new Lease(thing, term);
}

/** Renews something in the background until it is released. */
export class Lease {
  readonly #thing: Renewable;
  readonly #scope = new Scope();
  readonly #renewals: Promise<void>;
  #term: Term;

  /** Aborts when it is released, or when a claim is lost. Pass it to the work that relies on it. */
  readonly signal: AbortSignal = this.#scope.signal;

  /** @internal */
  constructor(thing: Renewable, term: Term) {
    this.#thing = thing;
    this.#term = term;
    this.#renewals = this.#keep().catch((error: unknown) => this.#scope.close(error));
  }

  /** Whether the last renewal still holds. It reads the clock, so it is right after a suspend. */
  get live(): boolean {
    return !this.signal.aborted && this.#leftMs() > 0;
  }

  /** Stops the renewals, and takes it away. If that fails, it still expires. */
  async release(): Promise<void> {
    this.#scope.close(new KeyquayError("closed", "it has been released"));
    await this.#renewals;
    await this.#thing.withdraw();
  }

  #leftMs(): number {
    const { age, ttlMs } = this.#term;
    return ttlMs * (this.#thing.isExclusive ? 1 - NOTICE_SHARE : 1) - age();
  }

  async #keep(): Promise<void> {
    const { isExclusive, onError } = this.#thing;
    for (;;) {
      const { age, ttlMs } = this.#term;
      if (isExclusive) this.#scope.limit(this.#leftMs(), lapsed);
      // Programs that were started together drift apart.
      await sleep((ttlMs / 3) * (1 - Math.random() / 10) - age(), this.signal);
      const limits = {
        // A gateway that hangs must not use up the life that is left before another is tried.
        timeoutMs: Math.max(Math.min(ttlMs / 4, 15_000), SHORTEST_TIMEOUT_MS),
        // A put that was cut short could land after the remove. A claim has its fence against that.
        signal: isExclusive ? this.signal : undefined,
      };
      for (let failures = 0; ; failures++) {
        try {
          const term = await renewed(this.#thing, limits);
          if (isExclusive && this.#leftMs() <= 0) throw lapsed();
          this.#term = term;
          break;
        } catch (error) {
          if (this.signal.aborted || hasCode(error, "claim_lost")) throw error;
          onError?.(error as KeyquayError);
          await sleep(backoffMs(failures, (error as KeyquayError).retryAfter), this.signal);
        }
      }
    }
  }
}

function lapsed(): KeyquayError {
  return new KeyquayError("claim_lost", "the claim could not be renewed in time");
}
