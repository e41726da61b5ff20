/** End-to-end encryption, in the format that docs/encryption.md gives. */

import { type Bytes, concat, fromHex, randomBytes, subtle, toBytes } from "./bytes.js";
import { invalid } from "./error.js";

const LABEL = "keyquay/v1/encryption";
const ITERATIONS = 600_000;
const MIN_SECRET_BYTES = 16;
const NONCE_BYTES = 12;

/** What sealing adds to a value: the nonce and the tag. */
const OVERHEAD_BYTES = NONCE_BYTES + 16;

/** What a sealed text is, and in hex whose it is. It opens as nothing else, and as nobody else's. */
export type Purpose = [
  kind: "value" | "immutable" | "signed" | "group" | "claim" | "state" | "message",
  owner?: string | null | undefined,
];

/** Seals and opens what is kept under one key. */
export interface Cipher {
  /** The key that the gateway sees. */
  readonly name: Bytes;
  readonly overheadBytes: number;
  seal(purpose: Purpose, plain: Bytes): Promise<Bytes>;
  /** Gives null for whatever was not sealed with this secret, for this key and purpose. */
  open(purpose: Purpose, sealed: Bytes): Promise<Bytes | null>;
}

/** Gives the cipher for a key's 160 bits. */
export type Encryption = (key: Bytes) => Promise<Cipher>;

export function encryption(secret: string): Encryption {
  if (typeof secret !== "string") throw invalid("the shared secret must be a string");
  const trimmed = secret.replace(/^[\ufeff\t\n\r ]+/, "").replace(/(?<![\t\n\r ])[\t\n\r ]+$/, "");
  const bytes = toBytes(trimmed.normalize("NFC"));
  if (bytes.length < MIN_SECRET_BYTES) {
    throw invalid(
      `the shared secret must be at least ${MIN_SECRET_BYTES} bytes, and hard to guess`,
    );
  }
  let master: Promise<Bytes> | undefined;
  return async (key) => {
    master ??= derive(bytes, { name: "PBKDF2", salt: toBytes(LABEL), iterations: ITERATIONS }, 32);
    const hkdf = { name: "HKDF", salt: new Uint8Array(), info: concat(LABEL, "\0", key) };
    return cipher(await derive(await master, hkdf, 84));
  };
}

async function derive<Method extends { name: string }>(
  input: Bytes,
  method: Method,
  length: number,
): Promise<Bytes> {
  const key = await subtle().importKey("raw", input, method.name, false, ["deriveBits"]);
  return new Uint8Array(await subtle().deriveBits({ ...method, hash: "SHA-256" }, key, 8 * length));
}

async function cipher(material: Bytes): Promise<Cipher> {
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const [sealingKey, nonceKey] = await Promise.all([
    subtle().importKey("raw", material.slice(20, 52), "AES-GCM", false, ["encrypt", "decrypt"]),
    subtle().importKey("raw", material.slice(52), hmac, false, ["sign"]),
  ]);
  return {
    name: material.slice(0, 20),
    overheadBytes: OVERHEAD_BYTES,

    async seal(purpose, plain) {
      const additionalData = context(purpose);
      // A stored value must seal to the same bytes each time, or it could not be renewed or removed.
      const source = ["state", "message"].includes(purpose[0])
        ? randomBytes(NONCE_BYTES)
        : new Uint8Array(await subtle().sign(hmac, nonceKey, concat(additionalData, plain)));
      const iv = source.slice(0, NONCE_BYTES);
      const sealed = await subtle().encrypt(
        { name: "AES-GCM", iv, additionalData },
        sealingKey,
        plain,
      );
      return concat(iv, new Uint8Array(sealed));
    },

    async open(purpose, sealed) {
      const [iv, rest] = [sealed.slice(0, NONCE_BYTES), sealed.slice(NONCE_BYTES)];
      const method = { name: "AES-GCM", iv, additionalData: context(purpose) };
      return subtle()
        .decrypt(method, sealingKey, rest)
        .then((plain) => new Uint8Array(plain))
        .catch(() => null);
    },
  };
}

function context([kind, owner]: Purpose): Bytes {
  const bytes = fromHex(owner ?? "");
  return concat(kind, Uint8Array.of(0, bytes.length), bytes);
}
