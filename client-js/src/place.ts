/** A key as the gateway is told it, and the values that go to it and come from it. */

import { type Bytes, type Content, type Value } from "./bytes.js";
import { content, digest, fromBase64, fromHex, toBase64, toBytes, toHex } from "./bytes.js";
import type { Cipher, Encryption, Purpose } from "./encryption.js";
import { checkSize, invalid } from "./error.js";
import type { Gateways } from "./gateways.js";

const MAX_VALUE_BYTES = 6144;

/** Text that a browser or a proxy might rewrite or refuse in a path, even when it is escaped. */
const UNFIT_FOR_A_PATH = /(^|[/\\])\.\.?([/\\]|$)|[\p{Cc}\p{Cs}]|^$|[^]{200}/u;

/** What every call needs of its client. */
export interface Context {
  gateways: Gateways;
  encryption: Encryption | undefined;
}

/** A key's 160 bits: forty hex digits are the bits themselves, and other text is hashed. */
export async function keyBits(key: string): Promise<Bytes> {
  return /^[0-9a-f]{40}$/i.test(key) ? fromHex(key) : digest("SHA-1", toBytes(key));
}

export class Place {
  /** The key, ready for a URL. */
  readonly path: string;
  readonly cipher: Cipher | undefined;
  readonly #key: string;

  /** Most keys go as text, so that a page without WebCrypto can use them. */
  static async of({ encryption }: Context, key: string): Promise<Place> {
    if (typeof key !== "string") throw invalid("a key must be a string");
    const cipher = encryption && (await encryption(await keyBits(key)));
    return new Place(
      cipher?.name ?? (UNFIT_FOR_A_PATH.test(key) ? toHex(await keyBits(key)) : key),
      cipher,
    );
  }

  private constructor(key: string, cipher: Cipher | undefined) {
    this.#key = key;
    this.path = encodeURIComponent(key);
    this.cipher = cipher;
  }

  /** The bits that the gateway knows it by, and that signatures cover. */
  bits(): Promise<Bytes> {
    return keyBits(this.#key);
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
