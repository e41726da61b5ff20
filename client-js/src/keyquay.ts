/** The client itself. Its calls are carried out by the modules named for them. */

import { type Route, type Status, readRoute, status } from "./about.js";
import type { Content, Value } from "./bytes.js";
import {
  type Claim,
  type ClaimOptions,
  type Holder,
  type HolderOptions,
  claim,
  holder,
} from "./claim.js";
import { encryption } from "./encryption.js";
import { named } from "./error.js";
import { type CallOptions, Gateways, type Options } from "./gateways.js";
import { Group } from "./group.js";
import { type Immutable, getImmutable, putImmutable } from "./immutable.js";
import type { Lease, LeaseOptions } from "./lease.js";
import type { GetOptions, Page, PageOptions, WatchEvent, WatchOptions } from "./listing.js";
import { allEntries, getPage, watchEntries } from "./listing.js";
import { Namespace } from "./namespace.js";
import { type Context, Place } from "./place.js";
import type { Published, SignOptions } from "./publish.js";
import type { RoomOptions, RoomView } from "./room-view.js";
import {
  type EnterOptions,
  Room,
  type SendOptions,
  roomMembers,
  sendToRoom,
  watchRoom,
} from "./room.js";
import {
  type GetSignedOptions,
  type Signed,
  getSigned,
  putSigned,
  removeSigned,
} from "./signed.js";
import type { SigningKey } from "./signing.js";
import type { Entry, PutOptions, RemoveOptions, Removed, Stored, TtlOptions } from "./values.js";
import { keepAlive, remove, store, valuesOf } from "./values.js";
import { type Cancellable, fields } from "./wire.js";

/**
 * A client of Keyquay. It connects when first used, and holds nothing open while it is idle.
 *
 * A key is any text. Lengths of time are in seconds. Calls fail with a `KeyquayError`.
 */
export class Keyquay {
  #context: Context;

  /** Takes a gateway's URL, or those of several gateways of one ring, to fail over between. */
  constructor(gateways: string | URL | readonly (string | URL)[], options: Options = {}) {
    const urls = [gateways ?? []].flat();
    this.#context = { gateways: new Gateways(urls, named(options)), encryption: undefined };
  }

  /**
   * A client on the same connections that encrypts end to end with a shared secret. The gateway
   * sees neither its keys' names nor what it stores and sends, and it skips what strangers add.
   */
  encrypted(secret: string): Keyquay {
    // Its own gateway is replaced before it is ever called.
    const client = new Keyquay("localhost");
    client.#context = { gateways: this.#context.gateways, encryption: encryption(secret) };
    return client;
  }

  /** Adds a value to those of `key`. Putting it again renews it. */
  async put(key: string, value: Value, options: PutOptions = {}): Promise<Stored> {
    return store(this.#context, "POST", key, value, named(options));
  }

  /** Adds a value, and then removes the key's other values that have this secret. */
  replace(key: string, value: Value, options: RemoveOptions & TtlOptions): Promise<Stored> {
    return store(this.#context, "PUT", key, value, { ...options });
  }

  /** Removes a value that was put with this secret. */
  remove(key: string, value: Value, options: RemoveOptions): Promise<Removed> {
    return remove(this.#context, key, value, { ...options });
  }

  /** Puts a value and renews it until the lease is released. */
  async keepAlive(key: string, value: Value, options: LeaseOptions = {}): Promise<Lease> {
    return keepAlive(this.#context, key, value, named(options));
  }

  /** Reads one page of a key's values: at once, or with `wait` when there is something to read. */
  async get(key: string, options: GetOptions = {}): Promise<Page<Entry>> {
    return getPage(await valuesOf(this.#context, key), named(options));
  }

  /** Reads all of a key's values, page after page. One that is renewed meanwhile may come twice. */
  async *entries(key: string, options: PageOptions = {}): AsyncGenerator<Entry, void> {
    yield* allEntries(await valuesOf(this.#context, key), named(options));
  }

  /**
   * Follows a key: a `put` for each of its values, then `ready`, then each change. When the
   * connection breaks it makes another, and reports only what differs.
   */
  async *watch(key: string, options: WatchOptions = {}): AsyncGenerator<WatchEvent<Entry>, void> {
    yield* watchEntries(await valuesOf(this.#context, key), named(options));
  }

  /** Stores a value under its own SHA-256. */
  async putImmutable(value: Value, options: TtlOptions = {}): Promise<Immutable> {
    return putImmutable(this.#context, value, named(options));
  }

  /** Reads the value that has `hash`, and checks it. Gives null if there is none. */
  async getImmutable(
    hash: string,
    options: CallOptions = {},
  ): Promise<(Immutable & Content) | null> {
    return getImmutable(this.#context, hash, named(options));
  }

  /** Signs a value, and makes it the one value of `key` under this signer. */
  async putSigned(
    signer: SigningKey,
    key: string,
    value: Value,
    options: SignOptions = {},
  ): Promise<Published> {
    return putSigned(this.#context, signer, key, value, named(options));
  }

  /** Removes the signer's record under `key`. */
  async removeSigned(signer: SigningKey, key: string, options: SignOptions = {}): Promise<Removed> {
    return removeSigned(this.#context, signer, key, named(options));
  }

  /** Reads a signed record, and checks its signature and expiry. Gives null if there is none. */
  async getSigned(
    publicKey: string,
    key: string,
    options: GetSignedOptions = {},
  ): Promise<Signed | null> {
    return getSigned(this.#context, publicKey, key, named(options));
  }

  /** The group that the owner of a public key has under `key`. */
  group(owner: string, key: string): Group {
    return new Group(this.#context, owner, key);
  }

  /** Takes a key and holds it until it is released. Throws `ClaimedError` if another has it. */
  async claim(key: string, options: ClaimOptions = {}): Promise<Claim> {
    return claim(this.#context, key, named(options));
  }

  /** Says who holds a key, or gives null if nobody does. */
  async holder(key: string, options: HolderOptions = {}): Promise<Holder | null> {
    return holder(this.#context, key, named(options));
  }

  /** The namespace of this name. */
  namespace(name: string): Namespace {
    return new Namespace(this.#context, name);
  }

  /** Becomes a member of a room, until `leave`. */
  async enterRoom(key: string, options: EnterOptions = {}): Promise<Room> {
    return Room.enter(this.#context, key, named(options));
  }

  /** Follows a room without becoming a member, until `close`. */
  async watchRoom(key: string, options: RoomOptions = {}): Promise<RoomView> {
    return watchRoom(this.#context, key, named(options));
  }

  /** Gives the state of each member of a room, by its id. */
  roomMembers(key: string, options: Cancellable = {}): Promise<Map<string, unknown>> {
    return roomMembers(this.#context, key, options);
  }

  /** Sends a message to a room from outside it. */
  async sendToRoom(
    key: string,
    data: unknown,
    options: SendOptions & Cancellable = {},
  ): Promise<void> {
    return sendToRoom(this.#context, key, data, named(options));
  }

  /** Describes the gateway's node and its limits. */
  status(options: Cancellable = {}): Promise<Status> {
    return status(this.#context.gateways, options);
  }

  /** The `iceServers` for an `RTCPeerConnection`: the gateway's own STUN service, if it has one. */
  async iceServers(options: Cancellable = {}): Promise<{ urls: string }[]> {
    const { stun } = await this.status(options);
    return stun ? [{ urls: stun }] : [];
  }

  /** This program's IP address, as the gateway sees it. */
  whoami({ signal }: Cancellable = {}): Promise<string> {
    const read = (reply: unknown): string => fields(reply, { ip: "string" }).ip;
    return this.#context.gateways.call({ path: "whoami", signal }, read);
  }

  /** Names the nodes that hold a key. */
  async route(key: string, { signal }: Cancellable = {}): Promise<Route> {
    const { path } = await Place.of(this.#context, key);
    return this.#context.gateways.call({ path: `route/${path}`, signal }, readRoute);
  }
}
