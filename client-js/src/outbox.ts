/**
 * Sending to a room: in order, at most once, and without a round trip for each message.
 *
 * A refused request is sent again only if it surely had no effect, and nothing has overtaken it.
 */

import { KeyquayError } from "./error.js";
import type { Gateway } from "./gateway.js";
import { type Stopwatch, backoffMs, sleep, stopwatch } from "./time.js";
import type { Request } from "./wire.js";

/** Well below the number of unanswered calls at which a gateway stops reading. */
const MAX_IN_FLIGHT = 64;

/** How often to look whether the room has reconnected. */
const POLL_MS = 100;

interface Letter {
  request: Request;
  age: Stopwatch;
  resolve: () => void;
  reject: (error: unknown) => void;
}

export class Outbox {
  readonly #gateway: () => Gateway | undefined;
  readonly #timeoutMs: number;
  readonly #ended: AbortSignal;
  #waiting: Letter[] = [];
  /** Encrypting takes a varying time, so each letter is written after the one before. */
  #written: Promise<unknown> = Promise.resolve();
  #isSending = false;

  /** `gateway` gives the one that the room is connected to, if any. */
  constructor(gateway: () => Gateway | undefined, timeoutMs: number, ended: AbortSignal) {
    this.#gateway = gateway;
    this.#timeoutMs = timeoutMs;
    this.#ended = ended;
  }

  post(write: () => Promise<Request>): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#written = this.#written.then(write).then((request) => {
        this.#waiting.push({ request, age: stopwatch(), resolve, reject });
        if (!this.#isSending) void this.#sendAll();
      }, reject);
    });
  }

  async #sendAll(): Promise<void> {
    this.#isSending = true;
    let failures = 0;
    while (this.#waiting.length > 0 && !this.#ended.aborted) {
      const gateway = this.#gateway();
      const error = gateway
        ? await this.#sendSome(gateway)
        : new KeyquayError("unavailable", "the room is reconnecting");
      failures = error && gateway ? failures + 1 : 0;
      if (!error) continue;
      const pauseMs = gateway ? backoffMs(failures - 1, error.retryAfter) : POLL_MS;
      const isLate = ({ age }: Letter): boolean => age() + pauseMs > this.#timeoutMs;
      for (const letter of this.#waiting.filter(isLate)) letter.reject(error);
      this.#waiting = this.#waiting.filter((letter) => !isLate(letter));
      if (this.#waiting.length > 0) await sleep(pauseMs, this.#ended).catch(() => {});
    }
    for (const letter of this.#waiting.splice(0)) letter.reject(this.#ended.reason);
    this.#isSending = false;
  }

  /** Gives the refusal, if some letters were put back to be sent again. */
  async #sendSome(gateway: Gateway): Promise<KeyquayError | undefined> {
    const letters = this.#waiting.splice(0, gateway.keepsOrder ? MAX_IN_FLIGHT : 1);
    const errors = await Promise.all(
      letters.map(({ request, resolve }) =>
        gateway.call(request, resolve, this.#timeoutMs).catch((error: KeyquayError) => error),
      ),
    );
    const lastTaken = errors.findLastIndex((error) => !error || error.mayHaveWritten);
    const again: Letter[] = [];
    let refusal: KeyquayError | undefined;
    for (const [index, letter] of letters.entries()) {
      const error = errors[index];
      if (error && error.transient && index > lastTaken) {
        again.push(letter);
        refusal = error;
      } else if (error) {
        letter.reject(error);
      }
    }
    this.#waiting.unshift(...again);
    return refusal;
  }
}
