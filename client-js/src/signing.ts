/** Ed25519 keys, and the bytes that they sign. */

import { type Bytes, bigEndian, concat, fromBase64, fromHex, randomBytes } from "./bytes.js";
import { subtle, toBase64, toHex } from "./bytes.js";
import { hasCode, invalid } from "./error.js";

/** What comes before the 32 bytes of an Ed25519 key in PKCS#8 (RFC 8410). */
const PKCS8_PREFIX = "302e020100300506032b657004220420";

/** A private key. It reads and writes the same files as `keyquay keygen` and openssl. */
export class SigningKey {
  /** The public half, in hex. */
  readonly publicKey: string;
  readonly #key: CryptoKey;

  private constructor(key: CryptoKey, publicKey: string) {
    this.#key = key;
    this.publicKey = publicKey;
  }

  static generate(): Promise<SigningKey> {
    return SigningKey.#import(concat(fromHex(PKCS8_PREFIX), randomBytes(32)));
  }

  /** Reads a key in PKCS#8 PEM. */
  static async fromPem(pem: string): Promise<SigningKey> {
    try {
      const base64 = /-----BEGIN PRIVATE KEY-----([^-]*)-----END/.exec(pem)?.[1];
      return await SigningKey.#import(fromBase64(base64 ?? ""));
    } catch (error) {
      if (hasCode(error, "insecure_context")) throw error;
      throw invalid("a private key must be Ed25519, in PKCS#8 PEM without a password");
    }
  }

  /** The key as text to save. Whoever has that can sign. */
  async toPem(): Promise<string> {
    const der = new Uint8Array(await subtle().exportKey("pkcs8", this.#key));
    return `-----BEGIN PRIVATE KEY-----\n${toBase64(der)}\n-----END PRIVATE KEY-----\n`;
  }

  /** @internal */
  async sign(message: Bytes): Promise<string> {
    return toHex(new Uint8Array(await subtle().sign("Ed25519", this.#key, message)));
  }

  static async #import(der: Bytes): Promise<SigningKey> {
    const key = await subtle().importKey("pkcs8", der, "Ed25519", true, ["sign"]);
    // Only this form of a private key gives the public one.
    const { x = "" } = await subtle().exportKey("jwk", key);
    return new SigningKey(key, toHex(fromBase64(x.replaceAll("-", "+").replaceAll("_", "/"))));
  }
}

/** The bytes to sign. A string among the parts is hex, and a number takes eight bytes. */
export function statement(kind: string, ...parts: (string | number | Bytes)[]): Bytes {
  const bytes = parts.map((part) => {
    if (typeof part === "string") return fromHex(part);
    if (typeof part !== "number") return part;
    if (Number.isSafeInteger(part) && part >= 0) return bigEndian(part);
    throw invalid("seq and an expiry must be whole numbers from 0 to below 2^53");
  });
  return concat(`keyquay/v1/${kind}\0`, ...bytes);
}

export async function verify(
  publicKey: string,
  signature: string,
  message: Bytes,
): Promise<boolean> {
  const key = await subtle().importKey("raw", fromHex(publicKey), "Ed25519", false, ["verify"]);
  return subtle().verify("Ed25519", key, fromHex(signature), message);
}
