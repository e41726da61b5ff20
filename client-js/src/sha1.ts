/**
 * SHA-1 (FIPS 180-4), which turns text into keys. WebCrypto's gives only a promise, and pages that
 * came over plain HTTP have none.
 */

import type { Bytes } from "./bytes.js";

type State = [number, number, number, number, number];

const rotate = (word: number, bits: number): number => (word << bits) | (word >>> (32 - bits));

export function sha1(bytes: Uint8Array): Bytes {
  const padded = new Uint8Array(64 * Math.ceil((bytes.length + 9) / 64));
  const input = new DataView(padded.buffer);
  padded.set(bytes);
  padded[bytes.length] = 0x80;
  input.setBigUint64(padded.length - 8, BigInt(8 * bytes.length));

  let state: State = [0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0];
  for (let offset = 0; offset < padded.length; offset += 64) state = compress(state, input, offset);
  const output = new DataView(new ArrayBuffer(20));
  state.forEach((word, index) => output.setInt32(4 * index, word));
  return new Uint8Array(output.buffer);
}

function compress(state: State, input: DataView, offset: number): State {
  const words: number[] = [];
  const back = (steps: number): number => words[words.length - steps] as number;
  let [a, b, c, d, e] = state;
  for (let step = 0; step < 80; step++) {
    const isInput = step < 16;
    words.push(
      isInput
        ? input.getInt32(offset + 4 * step)
        : rotate(back(3) ^ back(8) ^ back(14) ^ back(16), 1),
    );
    [a, b, c, d, e] = [
      (rotate(a, 5) + mix(step, b, c, d) + e + back(1)) | 0,
      a,
      rotate(b, 30),
      c,
      d,
    ];
  }
  return [a, b, c, d, e].map((word, index) => (word + (state[index] as number)) | 0) as State;
}

function mix(step: number, b: number, c: number, d: number): number {
  if (step < 20) return ((b & c) | (~b & d)) + 0x5a827999;
  if (step < 40) return (b ^ c ^ d) + 0x6ed9eba1;
  if (step < 60) return ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc;
  return (b ^ c ^ d) + 0xca62c1d6;
}
