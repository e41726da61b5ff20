/** Being a member of a room, and the calls on a room that need no membership. */

import { cleanHex, randomSecret } from "./bytes.js";
import { KeyquayError, invalid, named } from "./error.js";
import type { Gateways } from "./gateways.js";
import { Outbox } from "./outbox.js";
import { type Context, Place } from "./place.js";
import { type Members, RoomCodec, toJson } from "./room-codec.js";
import { type RoomOptions, RoomView } from "./room-view.js";
import type { Cancellable, Request } from "./wire.js";

export interface EnterOptions extends RoomOptions {
  /** What the others see of this member: any JSON, up to 1 KiB. */
  state?: unknown;
  /** Whoever enters with the same secret is the same member. By default a random one. */
  secret?: string | undefined;
}

export interface SendOptions {
  /** The id of the one member who is to get it. By default all the others do. */
  to?: string | undefined;
}

/** A room that this program is a member of. */
export class Room extends RoomView {
  readonly #codec: RoomCodec;
  readonly #secret: string;
  readonly #outbox: Outbox;
  /** As JSON: what to enter with after a reconnection. */
  #state: string;

  /** @internal */
  static async enter(context: Context, key: string, options: EnterOptions): Promise<Room> {
    const { state, secret = randomSecret() } = options;
    if (typeof secret !== "string" || !secret) throw invalid("secret must be text, and not empty");
    const json = toJson(state);
    const codec = new RoomCodec(await Place.of(context, key));
    const room = new Room(context.gateways, codec, secret, json);
    const request = (): Promise<Request> => room.#stateRequest("POST", "enter-room", room.#state);
    return room.open(context.gateways, codec, request, options);
  }

  private constructor(gateways: Gateways, codec: RoomCodec, secret: string, state: string) {
    super();
    this.#codec = codec;
    this.#secret = secret;
    this.#state = state;
    this.#outbox = new Outbox(() => this.gateway, gateways.timeoutMs, this.signal);
  }

  /** This member's id. It stays the same across reconnections. */
  get id(): string {
    return this.ownId ?? "";
  }

  /**
   * Sends any JSON to the other members. Messages keep their order, whether or not each is awaited.
   * None is sent twice: if a reply is lost, the error has `mayHaveWritten`.
   */
  async send(data: unknown, options: SendOptions = {}): Promise<void> {
    const { to } = named(options);
    const json = toJson(data);
    return this.#outbox.post(() => message(this.#codec, json, to, this.#secret));
  }

  /** Changes what the others see of this member. */
  async setState(state: unknown): Promise<void> {
    const json = toJson(state);
    await this.#outbox.post(async () => {
      const request = await this.#stateRequest("PUT", "rooms", json);
      this.#state = json;
      return request;
    });
    this.setMember(this.id, JSON.parse(json));
  }

  /** Leaves the room. A loop over the events then ends, and unsent messages fail with `closed`. */
  leave(): void {
    this.close();
  }

  async #stateRequest(method: "POST" | "PUT", route: string, json: string): Promise<Request> {
    const body = {
      secret: this.#secret,
      state: await this.#codec.pack("state", json, this.#secret),
    };
    return { method, path: `${route}/${this.#codec.path}`, body };
  }
}

export async function watchRoom(
  context: Context,
  key: string,
  options: RoomOptions,
): Promise<RoomView> {
  const codec = new RoomCodec(await Place.of(context, key));
  const request = (): Request => ({ path: `watch-room/${codec.path}` });
  return new RoomView().open(context.gateways, codec, request, options);
}

export async function roomMembers(
  context: Context,
  key: string,
  { signal }: Cancellable,
): Promise<Members> {
  const codec = new RoomCodec(await Place.of(context, key));
  return context.gateways.call({ path: `rooms/${codec.path}`, signal }, (reply) =>
    codec.members(reply),
  );
}

export async function sendToRoom(
  context: Context,
  key: string,
  data: unknown,
  { to, signal }: SendOptions & Cancellable,
): Promise<void> {
  const { gateways } = context;
  const json = toJson(data);
  const request = await message(new RoomCodec(await Place.of(context, key)), json, to);
  // Returned and not thrown, so that it is not tried again: that could make two messages.
  const doubt = await gateways.failOver(
    (gateway) =>
      gateway
        .call({ ...request, signal }, () => null, gateways.timeoutMs)
        .catch((error: unknown) => {
          if (!(error instanceof KeyquayError && error.mayHaveWritten)) throw error;
          return { gateway, error };
        }),
    signal,
  );
  if (!doubt) return;
  gateways.passOver(doubt.gateway, doubt.error);
  throw doubt.error;
}

async function message(
  codec: RoomCodec,
  json: string,
  to?: string,
  secret?: string,
): Promise<Request> {
  const data = await codec.pack("message", json, secret);
  const body = { data, to: to === undefined ? to : cleanHex(to, 32, "to"), secret };
  return { method: "POST", path: `rooms/${codec.path}`, body };
}
