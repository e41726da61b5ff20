/** Bytes, and the ways in which the API writes them. */

import { KeyquayError, invalid } from "./error.js";

/** Bytes that WebCrypto accepts. Spelt this way, every version of TypeScript can read it. */
export type Bytes = ReturnType<Uint8Array["slice"]>;

/** Text, which is stored as UTF-8, or any bytes. */
export type Value = string | Uint8Array;

/** A value that has been read. */
export interface Content {
  /** The value as text, or null if it is not UTF-8. */
  value: string | null;
  bytes: Bytes;
}

export function toBytes(value: Value, what = "value"): Bytes {
  if (typeof value === "string") return new TextEncoder().encode(value);
  if (!ArrayBuffer.isView(value)) throw invalid(`${what} must be a string or a Uint8Array`);
  return new Uint8Array(value.buffer, value.byteOffset, value.byteLength).slice();
}

export function content(bytes: Bytes): Content {
  try {
    return {
      value: new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes),
      bytes,
    };
  } catch {
    return { value: null, bytes };
  }
}

export function concat(...parts: Value[]): Bytes {
  const pieces = parts.map((part) => toBytes(part));
  const whole = new Uint8Array(pieces.reduce((length, piece) => length + piece.length, 0));
  let offset = 0;
  for (const piece of pieces) {
    whole.set(piece, offset);
    offset += piece.length;
  }
  return whole;
}

export function bigEndian(number: number): Bytes {
  return fromHex(number.toString(16).padStart(16, "0"));
}

export function toHex(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export function fromHex(hex: string): Bytes {
  return Uint8Array.from(hex.match(/../g) ?? [], (pair) => parseInt(pair, 16));
}

/** Hex digits as a person pasted them, in the one spelling that the client uses. */
export function cleanHex(text: string, digits: number, what: string): string {
  const hex = String(text).trim().toLowerCase();
  if (hex.length === digits && /^[0-9a-f]*$/.test(hex)) return hex;
  throw invalid(`${what} must be ${digits} hex digits`);
}

export function toBase64(bytes: Uint8Array): string {
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

export function fromBase64(base64: string): Bytes {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}

export function randomBytes(length: number): Bytes {
  return crypto.getRandomValues(new Uint8Array(length));
}

/** Makes a secret that nobody can guess: 32 hex digits. */
export function randomSecret(): string {
  return toHex(randomBytes(16));
}

export function subtle(): typeof crypto.subtle {
  if (crypto.subtle) return crypto.subtle;
  const message = "this needs WebCrypto, which a page has only over HTTPS or on localhost";
  throw new KeyquayError("insecure_context", message);
}

export async function sha256(bytes: Bytes): Promise<Bytes> {
  return new Uint8Array(await subtle().digest("SHA-256", bytes));
}
