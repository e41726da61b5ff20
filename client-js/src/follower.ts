/** A namespace's members, kept in memory by a watch. */

import { Circle, type Registration, Share } from "./circle.js";
import { KeyquayError, hasCode } from "./error.js";
import type { MemberEvent } from "./namespace-watch.js";
import { Scope, unlessAborted } from "./time.js";
import type { Cancellable } from "./wire.js";

/** A change in the keys for which one address is responsible. */
export interface Handover {
  /** The keys that have become its own. */
  gained: Share;
  /** The keys that have gone to others. */
  lost: Share;
  /** All the keys that it has now. */
  owned: Share;
}

type Watch = (signal: AbortSignal) => AsyncIterable<MemberEvent>;

/** Answers lookups without a request. While no gateway can be reached, it goes by what it last knew. */
export class Follower {
  readonly #circle = new Circle();
  readonly #scope = new Scope();
  /** Whoever waits for the next change. */
  readonly #waiters = new Set<() => void>();

  /** Aborts when it has been closed, or has failed for good, as on a namespace that is too large. */
  readonly signal: AbortSignal = this.#scope.signal;

  /** @internal */
  static async start(watch: Watch, signal: AbortSignal | undefined): Promise<Follower> {
    const follower = new Follower();
    const ready = new Promise<void>((resolve, reject) => {
      follower.#keep(watch, resolve).catch((error: Error) => {
        follower.#stop(error);
        reject(error);
      });
    });
    await unlessAborted(ready, signal).catch((error: unknown) => {
      follower.close();
      throw error;
    });
    return follower;
  }

  private constructor() {}

  /** The member responsible for `key`, or null if there is none. Of two with one id, the lower address. */
  lookup(key: string): Registration | null {
    return this.#circle.from(key).next().value ?? null;
  }

  /** Up to `count` different addresses to try for `key`, the responsible member's first. */
  addressesFor(key: string, count: number): string[] {
    const addresses = new Set<string>();
    for (const { address } of this.#circle.from(key)) {
      if (addresses.size >= count) break;
      addresses.add(address);
    }
    return [...addresses];
  }

  /** Every member, in order of id. */
  members(): Registration[] {
    return [...this.#circle.from("0".repeat(40))];
  }

  /**
   * Tells the worker at `address` which keys it gains and loses, beginning with those it has.
   * Changes that come while it is busy are merged.
   */
  async *handovers(address: string, { signal }: Cancellable = {}): AsyncGenerator<Handover, void> {
    let old = new Share([]);
    while (!hasCode(this.signal.reason, "closed")) {
      this.signal.throwIfAborted();
      signal?.throwIfAborted();
      const owned = this.#circle.shareOf(address);
      const [gained, lost] = [owned.without(old), old.without(owned)];
      old = owned;
      if (gained.ranges.length + lost.ranges.length > 0) yield { gained, lost, owned };
      else await this.#nextChange(signal);
    }
  }

  /** Stops following. A loop over the handovers then ends. */
  close(): void {
    this.#stop(new KeyquayError("closed", "the follower has been closed"));
  }

  async #keep(watch: Watch, onReady: () => void): Promise<void> {
    for await (const event of watch(this.signal)) {
      if (event.type === "ready") onReady();
      else if (event.type === "join") this.#circle.insert(event.member);
      else this.#circle.remove(event.member);
      this.#wake();
    }
  }

  async #nextChange(signal: AbortSignal | undefined): Promise<void> {
    let wake = (): void => {};
    const changed = new Promise<void>((resolve) => this.#waiters.add((wake = resolve)));
    await unlessAborted(changed, signal).finally(() => this.#waiters.delete(wake));
  }

  #stop(reason: unknown): void {
    this.#scope.close(reason);
    this.#wake();
  }

  #wake(): void {
    for (const wake of this.#waiters) wake();
  }
}
