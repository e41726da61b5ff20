/** A stream that outlives its connections. Each new connection starts with the whole state. */

import { KeyquayError, badReply } from "./error.js";
import type { Gateway } from "./gateway.js";
import { type Gateways, isWorthAnotherGateway } from "./gateways.js";
import { backoffMs, sleep, stopwatch } from "./time.js";
import type { Request, StreamEvent } from "./wire.js";

/** Above a gateway's limits for a key and a namespace, since it may report the new before the gone. */
const MAX_FOLLOWED = 32_768;

/** A connection that has lasted this long has made up for the failures before it. */
const SETTLED_MS = 15_000;

export function checkFollowed(count: number): void {
  if (count > MAX_FOLLOWED) {
    throw new KeyquayError("too_large", `there are over ${MAX_FOLLOWED} entries to watch`);
  }
}

export interface Persistent {
  /** Hears of each failure that the client goes on to recover from by itself. */
  onError?: ((error: KeyquayError) => void) | undefined;
}

export interface Subscription<T> extends Persistent {
  signal?: AbortSignal | undefined;
  /** Asked at each attempt to connect. */
  request: () => Request | Promise<Request>;
  /** Checks an event. Whatever it throws is the gateway's fault. */
  read: (event: StreamEvent) => T | Promise<T>;
}

/** A new connection's events up to and including `ready`, or one event after that. */
export type Update<T> = { gateway: Gateway; snapshot: T[] } | { change: T };

/** Throws if the first connection cannot be made. After that, only what cannot pass ends it. */
export async function* follow<T>(
  gateways: Gateways,
  subscription: Subscription<T>,
): AsyncGenerator<Update<T>, never> {
  const { signal, onError, read } = subscription;
  let hasConnected = false;
  for (let failures = 0; ; failures++) {
    let connection: Connection<T> | undefined;
    try {
      const attempt = (gateway: Gateway): Promise<Connection<T>> =>
        connect(gateway, subscription, gateways.timeoutMs);
      connection = await gateways.failOver(attempt, signal);
      hasConnected = true;
      const { gateway, snapshot, events } = connection;
      const age = stopwatch();
      yield { gateway, snapshot };
      try {
        for await (const event of events) yield { change: await gateway.check(() => read(event)) };
      } finally {
        if (age() > SETTLED_MS) failures = 0;
      }
    } catch (error) {
      if (!hasConnected || !isWorthAnotherGateway(error)) throw error;
      if (connection) gateways.passOver(connection.gateway, error);
      else if (!error.transient) throw error;
      onError?.(error);
      await sleep(backoffMs(failures, error.retryAfter), signal);
    } finally {
      await connection?.events.return(undefined as never);
    }
  }
}

interface Connection<T> {
  gateway: Gateway;
  snapshot: T[];
  events: AsyncGenerator<StreamEvent, never>;
}

async function connect<T>(
  gateway: Gateway,
  { request, read, signal }: Subscription<T>,
  timeoutMs: number,
): Promise<Connection<T>> {
  const events = gateway.stream({ ...(await request()), signal }, timeoutMs);
  try {
    const first: StreamEvent[] = [];
    while (first.at(-1)?.event !== "ready") {
      if (first.length > MAX_FOLLOWED) throw badReply(gateway.url, "it is never ready");
      first.push((await events.next()).value);
    }
    return {
      gateway,
      events,
      snapshot: await gateway.check(() => Promise.all(first.map(async (event) => read(event)))),
    };
  } catch (error) {
    await events.return(undefined as never);
    throw error;
  }
}
