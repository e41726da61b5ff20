/** Clocks and timers that stay right when the machine sleeps, or a tab's timers are throttled. */

const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Gives the milliseconds since it was started. */
export type Stopwatch = () => number;

/** The steady clock may stop during a suspend, and the wall clock may be set back. */
export function stopwatch(): Stopwatch {
  const [wall, steady] = [Date.now(), performance.now()];
  return () => Math.max(Date.now() - wall, performance.now() - steady);
}

const alarms = new Set<() => void>();
let ticker: ReturnType<typeof setInterval> | undefined;

/**
 * Runs `action` after `ms`, unless the function returned is called first.
 *
 * It takes two timers. A single one does not count a suspend, and in a hidden tab a repeating one
 * may run only once a minute.
 */
export function after(ms: number, action: () => void): () => void {
  const elapsed = stopwatch();
  const timer = setTimeout(ring, Math.min(ms, LONGEST_TIMER_MS));
  if (alarms.size === 0) ticker = setInterval(() => alarms.forEach((alarm) => alarm()), 1000);
  alarms.add(check);
  return cancel;

  function check(): void {
    if (elapsed() >= ms) ring();
  }
  function ring(): void {
    cancel();
    action();
  }
  function cancel(): void {
    clearTimeout(timer);
    if (alarms.delete(check) && alarms.size === 0) clearInterval(ticker);
  }
}

/** Work that ends when its parent does, when its time is up, or when it is closed. */
export class Scope {
  readonly #controller = new AbortController();
  readonly #parent: AbortSignal | undefined;
  readonly #follow = (): void => this.close(this.#parent?.reason);
  #cancelLimit: (() => void) | undefined;
  readonly signal: AbortSignal = this.#controller.signal;

  constructor(parent?: AbortSignal) {
    this.#parent = parent;
    if (parent?.aborted) this.#follow();
    else parent?.addEventListener("abort", this.#follow);
  }

  /** Sets the time limit, in place of any other. */
  limit(ms: number, reason: () => unknown): void {
    this.unlimit();
    if (!this.signal.aborted) this.#cancelLimit = after(ms, () => this.close(reason()));
  }

  unlimit(): void {
    this.#cancelLimit?.();
  }

  close(reason?: unknown): void {
    this.unlimit();
    this.#parent?.removeEventListener("abort", this.#follow);
    this.#controller.abort(reason);
  }
}

/** Waits for `promise`, but no longer than until `signal` aborts. */
export async function unlessAborted<T>(promise: Promise<T>, signal?: AbortSignal): Promise<T> {
  let wake = (): void => {};
  const aborted = new Promise<void>((resolve) => (wake = resolve));
  signal?.addEventListener("abort", wake);
  if (signal?.aborted) wake();
  await Promise.race([promise, aborted]).finally(() => signal?.removeEventListener("abort", wake));
  signal?.throwIfAborted();
  return promise;
}

export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  let cancel: () => void;
  const rung = new Promise<void>((resolve) => (cancel = after(Math.max(0, ms), resolve)));
  return unlessAborted(rung, signal).finally(() => cancel());
}

/** A pause that doubles with `failures`, and is random so that clients do not return together. */
export function backoffMs(failures: number, retryAfterSecs = 0): number {
  return 1000 * retryAfterSecs + Math.min(200 * 2 ** failures, 5000) * (0.5 + Math.random());
}
