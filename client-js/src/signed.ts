/** Signed records: one value for each public key and key, whose signature the client checks. */

import { type Content, type Value, cleanHex, fromBase64, toBase64 } from "./bytes.js";
import { forged } from "./error.js";
import { secondsLeft } from "./expiry.js";
import { type CallOptions, type WaitOptions, keepAsking, nullIfAbsent } from "./gateways.js";
import { type Context, Place } from "./place.js";
import { type Published, type SignOptions, publish } from "./publish.js";
import { type SigningKey, statement, verify } from "./signing.js";
import { type Removed, readRemoved } from "./values.js";
import { type Request, fields } from "./wire.js";

/** A value that the holder of a private key is known to have signed. */
export interface Signed extends Content {
  seq: number;
  /** The end of its life, in Unix seconds. */
  expiresAt: number;
  degraded: boolean;
}

export interface GetSignedOptions extends CallOptions, WaitOptions {
  /** With `wait`: until the record has a higher `seq` than this, or is gone. */
  after?: number | undefined;
}

/** The fields that a signed record and an entry of a group share. */
export const SIGNED_FIELDS = {
  value_base64: "string",
  seq: "number",
  expires_at: "number",
  signature: "string",
} as const;

export function readDegraded(reply: unknown): { degraded: boolean } {
  return fields(reply, { degraded: "boolean" });
}

export async function putSigned(
  context: Context,
  signer: SigningKey,
  key: string,
  value: Value,
  options: SignOptions,
): Promise<Published> {
  const { publicKey } = signer;
  const place = await Place.of(context, key);
  const [bits, stored] = [place.bits, await place.seal(["signed", publicKey], value)];
  const sign = async (seq: number, expires_at: number): Promise<Request> => {
    const signature = await signer.sign(statement("put", publicKey, bits, seq, expires_at, stored));
    const body = { value_base64: toBase64(stored), seq, expires_at, signature };
    return { method: "PUT", path: `signed/${publicKey}/${place.path}`, body };
  };
  return publish(context.gateways, sign, readDegraded, options);
}

export async function removeSigned(
  context: Context,
  signer: SigningKey,
  key: string,
  options: SignOptions,
): Promise<Removed> {
  const { publicKey } = signer;
  const place = await Place.of(context, key);
  const bits = place.bits;
  const sign = async (seq: number, expires_at: number): Promise<Request> => {
    const signature = await signer.sign(statement("remove", publicKey, bits, seq, expires_at));
    const path = `remove-signed/${publicKey}/${place.path}`;
    return { method: "POST", path, body: { seq, expires_at, signature } };
  };
  return publish(context.gateways, sign, readRemoved, options);
}

export async function getSigned(
  context: Context,
  publicKey: string,
  key: string,
  options: GetSignedOptions,
): Promise<Signed | null> {
  publicKey = cleanHex(publicKey, 64, "a public key");
  const { after, consistency, signal } = options;
  const place = await Place.of(context, key);
  const bits = place.bits;
  const read = async (reply: unknown): Promise<Signed | null> => {
    const { value_base64, seq, expires_at: expiresAt, signature } = fields(reply, SIGNED_FIELDS);
    const message = statement("put", publicKey, bits, seq, expiresAt, fromBase64(value_base64));
    if (!(await verify(publicKey, signature, message))) throw forged();
    const opened = await place.open(["signed", publicKey], value_base64);
    if (!opened || secondsLeft(expiresAt) <= 0) return null;
    return { ...opened, seq, expiresAt, ...readDegraded(reply) };
  };
  const call = { path: `signed/${publicKey}/${place.path}`, query: { after }, consistency, signal };
  return keepAsking(
    options,
    (waitLeftMs) => context.gateways.call({ ...call, waitLeftMs }, read).catch(nullIfAbsent),
    (record) => (record ? record.seq > (after ?? -1) : after !== undefined),
  );
}
