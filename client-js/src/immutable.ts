/** Immutable records: values addressed by their own SHA-256, which the client checks. */

import {
  type Content,
  type Value,
  cleanHex,
  sha256,
  fromBase64,
  toBase64,
  toHex,
} from "./bytes.js";
import { forged } from "./error.js";
import { type CallOptions, nullIfAbsent } from "./gateways.js";
import { type Context, Place } from "./place.js";
import { type TtlOptions, checkedTtl } from "./values.js";
import { fields } from "./wire.js";

/** These records have no key, so they are all encrypted as if under this one. */
const NO_KEY = "0".repeat(40);

export interface Immutable {
  /** The SHA-256 by which to get it, in hex. */
  hash: string;
  /** The whole seconds it has left. */
  ttl: number;
  degraded: boolean;
}

export async function putImmutable(
  context: Context,
  value: Value,
  { ttl, consistency, signal }: TtlOptions,
): Promise<Immutable> {
  const stored = await (await Place.of(context, NO_KEY)).seal(["immutable"], value);
  const hash = toHex(await sha256(stored));
  const body = { value_base64: toBase64(stored), ttl: checkedTtl(ttl) };
  return context.gateways.call(
    { method: "POST", path: "immutable", body, consistency, signal },
    (reply) => ({ hash, ...fields(reply, { ttl: "number", degraded: "boolean" }) }),
  );
}

export async function getImmutable(
  context: Context,
  hash: string,
  { consistency, signal }: CallOptions,
): Promise<(Immutable & Content) | null> {
  hash = cleanHex(hash, 64, "a hash");
  const place = await Place.of(context, NO_KEY);
  return context.gateways
    .call({ path: `immutable/${hash}`, consistency, signal }, async (reply) => {
      const shape = { value_base64: "string", ttl: "number", degraded: "boolean" } as const;
      const { value_base64, ...rest } = fields(reply, shape);
      if (toHex(await sha256(fromBase64(value_base64))) !== hash) throw forged();
      const opened = await place.open(["immutable"], value_base64);
      return opened && { ...opened, hash, ...rest };
    })
    .catch(nullIfAbsent);
}
