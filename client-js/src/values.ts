/** Plain keys: adding values, removing them, and what an entry is. */

import { type Content, type Value, randomSecret, toBase64, toBytes, toHex } from "./bytes.js";
import { invalid } from "./error.js";
import { type Call, type CallOptions, afterPossibleWrite } from "./gateways.js";
import { type Lease, type LeaseOptions, type Limits, type Renewable, lease } from "./lease.js";
import type { Listing } from "./listing.js";
import { type Context, Place } from "./place.js";
import { sha1 } from "./sha1.js";
import { fields } from "./wire.js";

/** One of a key's values. Anyone may have put it. */
export interface Entry extends Content {
  /** The whole seconds it had left when it was read. */
  ttl: number;
  /** The SHA-1 of the secret that removes it, if any does. */
  secretHash: string | null;
}

export interface TtlOptions extends CallOptions {
  /** Seconds, or text such as `"10m"`. An hour by default. */
  ttl?: number | string | undefined;
}

export interface PutOptions extends TtlOptions {
  /** Lets whoever knows it remove or replace the value. Readers see its SHA-1, so make it random. */
  secret?: Value | undefined;
}

export interface RemoveOptions extends CallOptions {
  /** The secret that the value was put with. */
  secret: Value;
}

/** A put that has reached the disk. */
export interface Stored {
  /** The seconds that the value now has: fewer if the service cut them, more after an earlier put. */
  ttl: number;
  /** How many copies were on disk by the time of the reply. */
  replicas: number;
  /** How many other values a `replace` removed. */
  replaced: number;
  degraded: boolean;
}

export interface Removed {
  /** Whether there was something to remove. */
  removed: boolean;
  /** A reply was lost and the remove sent again. The first may be why there was nothing left. */
  resent: boolean;
  degraded: boolean;
}

export async function store(
  context: Context,
  method: "POST" | "PUT",
  key: string,
  value: Value,
  { ttl, secret, consistency, signal, timeoutMs }: PutOptions & Limits,
): Promise<Stored> {
  const place = await Place.of(context, key);
  const body = { ...(await entryFields(place, value, secret)), ttl: checkedTtl(ttl) };
  const call = { method, path: `keys/${place.path}`, body, consistency, signal, timeoutMs };
  return context.gateways.call(call, (reply) => ({
    ...fields(reply, { ttl: "number", replicas: "number", degraded: "boolean" }),
    replaced: Number(fields(reply, { replaced: "any" }).replaced),
  }));
}

export async function remove(
  context: Context,
  key: string,
  value: Value,
  { secret, consistency, signal }: RemoveOptions,
): Promise<Removed> {
  const place = await Place.of(context, key);
  const [path, body] = [`remove/${place.path}`, await entryFields(place, value, secret)];
  return sendRemove(context, { path, body, consistency, signal });
}

export async function sendRemove({ gateways }: Context, call: Call): Promise<Removed> {
  const doubt = { mayHaveWritten: false };
  const reply = await gateways
    .call({ ...call, method: "POST", doubt }, readRemoved)
    .catch((error: unknown) => {
      throw doubt.mayHaveWritten ? afterPossibleWrite(error) : error;
    });
  return { ...reply, resent: doubt.mayHaveWritten };
}

export function readRemoved(reply: unknown): Omit<Removed, "resent"> {
  return fields(reply, { removed: "boolean", degraded: "boolean" });
}

export async function keepAlive(
  context: Context,
  key: string,
  value: Value,
  { ttl = 60, signal, onError }: LeaseOptions,
): Promise<Lease> {
  const [secret, bytes] = [randomSecret(), toBytes(value)];
  const thing: Renewable = {
    onError,
    renew: async (limits) =>
      (await store(context, "POST", key, bytes, { ttl, secret, ...limits })).ttl,
    withdraw: () => remove(context, key, bytes, { secret }),
  };
  return lease(thing, signal);
}

export async function valuesOf(context: Context, key: string): Promise<Listing<Entry>> {
  const place = await Place.of(context, key);
  const shape = { value_base64: "string", ttl: "number", secret_hash: "string?" } as const;
  return {
    gateways: context.gateways,
    pagePath: `keys/${place.path}`,
    watchPath: `watch/${place.path}`,
    identity(json) {
      const { value_base64, secret_hash } = fields(json, shape);
      return `${secret_hash} ${value_base64}`;
    },
    async read(json) {
      const { value_base64, ttl, secret_hash: secretHash } = fields(json, shape);
      const opened = await place.open(["value", secretHash], value_base64);
      return opened && { ...opened, ttl, secretHash };
    },
  };
}

/** JSON would write `Infinity` and `NaN` as null, which means an hour. */
export function checkedTtl<Ttl>(ttl: Ttl): Ttl {
  if (typeof ttl !== "number" || (Number.isFinite(ttl) && ttl >= 1)) return ttl;
  throw invalid("ttl must be a finite number of seconds, at least one");
}

async function entryFields(place: Place, value: Value, secret?: Value): Promise<object> {
  const bytes = secret === undefined ? undefined : toBytes(secret, "secret");
  const secretHash = bytes && place.cipher && toHex(sha1(bytes));
  return {
    value_base64: await place.sealAsBase64(["value", secretHash], value),
    secret_base64: bytes && toBase64(bytes),
  };
}
