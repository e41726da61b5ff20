/** Sending what is signed. A gateway can neither number it nor cut its life, so the client must. */

import { status } from "./about.js";
import { KeyquayError, hasCode, invalid } from "./error.js";
import { unixSeconds, withClock } from "./expiry.js";
import type { Reader } from "./gateway.js";
import { type CallOptions, type Gateways, afterPossibleWrite } from "./gateways.js";
import type { Request } from "./wire.js";

/** How many times a record is signed anew, with a higher `seq` or a nearer expiry. */
const MAX_CORRECTIONS = 4;

export interface SignOptions extends CallOptions {
  /** Seconds; an hour by default. It is cut to what the service allows. */
  ttl?: number | undefined;
  /**
   * By default the time in milliseconds, or one above the stored record's. If it is given and is
   * not the highest, the call fails with `stale_sequence`.
   */
  seq?: number | undefined;
}

/** A signed write that has reached the disk. */
export interface Published {
  seq: number;
  /** The end of its life, in Unix seconds. */
  expiresAt: number;
  /** A reply was lost, and the request sent again. */
  resent: boolean;
  degraded: boolean;
}

export async function publish<Reply extends { degraded: boolean }>(
  gateways: Gateways,
  sign: (seq: number, expiresAt: number) => Promise<Request>,
  read: Reader<Reply>,
  { ttl = 3600, seq: chosenSeq, consistency, signal }: SignOptions,
  notAfter = Infinity,
): Promise<Reply & Published> {
  if (typeof ttl !== "number" || !(ttl >= 1))
    throw invalid("ttl must be a number of seconds, at least one");
  ttl = Math.min(Math.floor(ttl), 2 ** 32);
  let seq = chosenSeq ?? Date.now();
  const doubt = { mayHaveWritten: false };
  for (let corrections = 0; ; corrections++) {
    const expiresAt = Math.min(unixSeconds() + ttl, notAfter);
    try {
      const call = { ...(await sign(seq, expiresAt)), consistency, signal, doubt };
      return { ...(await gateways.call(call, read)), seq, expiresAt, resent: doubt.mayHaveWritten };
    } catch (error) {
      if (corrections < MAX_CORRECTIONS && hasCode(error, "stale_sequence", "invalid_request")) {
        const storedSeq = Number(error.problem?.current_seq);
        // Without a limit, a gateway could use up the numbers by naming the last of them.
        if (chosenSeq === undefined && storedSeq <= 1000 * Date.now()) {
          seq = storedSeq + 1;
          continue;
        }
        const longest = error.problem?.status === 400 ? await longestTtl(gateways, signal) : ttl;
        if (longest < ttl) {
          ttl = longest;
          continue;
        }
      }
      throw doubt.mayHaveWritten ? afterPossibleWrite(error) : explained(error);
    }
  }
}

function explained(error: unknown): unknown {
  if (!hasCode(error, "invalid_request") || !error.message.includes("expires_at")) return error;
  return new KeyquayError(error.code, withClock(error.message), { problem: error.problem });
}

/** The service's maximum, less an allowance for this machine's clock being ahead. */
async function longestTtl(gateways: Gateways, signal: AbortSignal | undefined): Promise<number> {
  const { maxTtl } = await status(gateways, { signal }).catch(() => ({ maxTtl: Infinity }));
  return maxTtl - Math.min(Math.floor(maxTtl / 10), 60);
}
