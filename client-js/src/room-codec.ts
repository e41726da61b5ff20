/** States and messages as a room carries them: as they are, or sealed and in base64. */

import { concat, content, sha256, fromBase64, toBase64, toBytes, toHex } from "./bytes.js";
import type { Purpose } from "./encryption.js";
import { checkSize, invalid } from "./error.js";
import type { Place } from "./place.js";
import { type StreamEvent, fields, parseJson } from "./wire.js";

const MAX_STATE_BYTES = 1024;

/** Each member's state, by its id. */
export type Members = Map<string, unknown>;

/** What a connection says. A member's state is undefined once it is gone, or if it is a stranger. */
export type Heard =
  | { type: "ready"; id: string | null; members: Members }
  | { type: "member"; id: string; state: unknown }
  | { type: "message"; from: string | null; data: unknown }
  | { type: "gap" }
  | null;

/** Takes a copy at once, since the caller may change `value` before it is sent. */
export function toJson(value: unknown): string {
  try {
    return JSON.stringify(value) ?? "null";
  } catch {
    throw invalid("a state or a message must be something that JSON can hold");
  }
}

export class RoomCodec {
  readonly path: string;
  readonly #place: Place;

  constructor(place: Place) {
    this.#place = place;
    this.path = place.path;
  }

  /** Prepares JSON to be sent by the member with `secret`, or by someone outside the room. */
  async pack(kind: "state" | "message", json: string, secret?: string): Promise<unknown> {
    const { cipher } = this.#place;
    if (cipher) {
      const sealed = await cipher.seal([kind, secret && (await this.#idOf(secret))], toBytes(json));
      json = `"${toBase64(sealed)}"`;
    }
    const what = cipher ? "the encrypted state" : "the state";
    if (kind === "state") checkSize(what, toBytes(json).length, MAX_STATE_BYTES);
    return JSON.parse(json);
  }

  async read({ event, data }: StreamEvent): Promise<Heard> {
    switch (event) {
      case "ready":
        return {
          type: event,
          ...fields(data, { id: "string?" }),
          members: await this.members(data),
        };
      case "enter":
      case "state":
        return { type: "member", ...(await this.#member(data)) };
      case "leave":
        return { type: "member", ...fields(data, { id: "string" }), state: undefined };
      case "message": {
        const { from, data: packed } = fields(data, { from: "string?", data: "any" });
        const unpacked = await this.#unpack(["message", from], packed);
        return unpacked === undefined ? null : { type: event, from, data: unpacked };
      }
      default:
        // A later release may send other kinds.
        return event === "gap" ? { type: event } : null;
    }
  }

  async members(json: unknown): Promise<Members> {
    const listed = fields(json, { members: "array" }).members;
    const all = await Promise.all(listed.map((member) => this.#member(member)));
    return new Map(all.flatMap(({ id, state }) => (state === undefined ? [] : [[id, state]])));
  }

  async #member(json: unknown): Promise<{ id: string; state: unknown }> {
    const { id, state } = fields(json, { id: "string", state: "any" });
    return { id, state: await this.#unpack(["state", id], state) };
  }

  /** Gives undefined for what a stranger sent to an encrypted room. */
  async #unpack(purpose: Purpose, packed: unknown): Promise<unknown> {
    const { cipher } = this.#place;
    if (!cipher) return packed;
    try {
      const opened = await cipher.open(purpose, fromBase64(packed as string));
      return parseJson((opened && content(opened).value) ?? "");
    } catch {
      return undefined;
    }
  }

  async #idOf(secret: string): Promise<string> {
    const input = concat("keyquay/v1/member\0", this.#place.bits, secret);
    return toHex((await sha256(input)).slice(0, 16));
  }
}
