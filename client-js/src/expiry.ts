/**
 * Signed expiries, which only this machine's clock may judge: a gateway that could set the time
 * could revive old records. So a clock that is wrong is reported, and not corrected.
 */

import { KeyquayError } from "./error.js";

/** A reply may take a while, so a smaller difference proves nothing. */
const TOLERANCE_SECS = 60;

export function unixSeconds(): number {
  return Math.floor(Date.now() / 1000);
}

/** `message`, about a failure that a wrong clock would explain. */
export function withClock(message: string): string {
  return `${message}; check this machine's clock, which reads ${new Date(Date.now()).toUTCString()}`;
}

/** The seconds left to a record that a gateway has just served as live. */
export function secondsLeft(expiresAt: number): number {
  const left = expiresAt - unixSeconds();
  if (left >= -TOLERANCE_SECS) return left;
  const message = `the gateway serves a record that seems to have expired ${Math.round(-left / 60)} min ago`;
  throw new KeyquayError("wrong_clock", withClock(message));
}
