/** A key as the gateway is told it, and the values that go to it and come from it. */

import { type Bytes, type Content, type Value } from "./bytes.js";
import { content, fromBase64, fromHex, toBase64, toBytes, toHex } from "./bytes.js";
import type { Cipher, Encryption, Purpose } from "./encryption.js";
import { checkSize, invalid } from "./error.js";
import type { Gateways } from "./gateways.js";
import { sha1 } from "./sha1.js";

const MAX_VALUE_BYTES = 6144;

/** What every call needs of its client. */
export interface Context {
  gateways: Gateways;
  encryption: Encryption | undefined;
}

/** A key's 160 bits: forty hex digits are the bits themselves, and other text is hashed. */
export function keyBits(key: string): Bytes {
  if (typeof key !== "string") throw invalid("a key must be a string");
  return /^[0-9a-f]{40}$/i.test(key) ? fromHex(key) : sha1(toBytes(key));
}

export class Place {
  /** The bits that the gateway knows it by, and that signatures cover. */
  readonly bits: Bytes;
  /** The same in hex, which no browser or proxy rewrites in a URL, as it would `a/../b`. */
  readonly path: string;
  readonly cipher: Cipher | undefined;

  static async of({ encryption }: Context, key: string): Promise<Place> {
    const bits = keyBits(key);
    const cipher = await encryption?.(bits);
    return new Place(cipher?.name ?? bits, cipher);
  }

  private constructor(bits: Bytes, cipher: Cipher | undefined) {
    this.bits = bits;
    this.path = toHex(bits);
    this.cipher = cipher;
  }

  /** A value as it is stored. */
  async seal(purpose: Purpose, value: Value): Promise<Bytes> {
    const bytes = toBytes(value);
    checkSize("value", bytes.length, MAX_VALUE_BYTES - (this.cipher?.overheadBytes ?? 0));
    return this.cipher?.seal(purpose, bytes) ?? bytes;
  }

  async sealAsBase64(purpose: Purpose, value: Value): Promise<string> {
    return toBase64(await this.seal(purpose, value));
  }

  /** A stored value as its writer meant it, or null if a stranger wrote it. */
  async open(purpose: Purpose, base64: string): Promise<Content | null> {
    const stored = fromBase64(base64);
    const bytes = this.cipher ? await this.cipher.open(purpose, stored) : stored;
    return bytes && content(bytes);
  }
}
