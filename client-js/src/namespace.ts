/** Namespaces, in which hosts register and anyone looks up the one responsible for a key. */

import { randomSecret } from "./bytes.js";
import type { Registration } from "./circle.js";
import { invalid, named } from "./error.js";
import { Follower } from "./follower.js";
import { type CallOptions, type WaitOptions, keepAsking, nullIfAbsent } from "./gateways.js";
import { type Lease, type LeaseOptions, type Renewable, lease } from "./lease.js";
import type { WatchOptions } from "./listing.js";
import { type MemberEvent, watchMembers } from "./namespace-watch.js";
import { type Context, Place } from "./place.js";
import { type Removed, checkedTtl, sendRemove } from "./values.js";
import { fields } from "./wire.js";

const MAX_WEIGHT = 256;

export interface NamespaceMember extends Registration {
  /** The whole seconds left. */
  ttl: number;
}

/** The member that is responsible for a key. */
export interface Lookup extends NamespaceMember {
  /** The members after it, to try if it does not answer. */
  successors: NamespaceMember[];
  degraded: boolean;
}

export interface JoinOptions extends LeaseOptions {
  /** Written as a key is. By default the SHA-1 of the address. */
  id?: string | undefined;
  /** Instead of `id`: under how many ids to join, 1 to 256. About 64 shares the keys out evenly. */
  weight?: number | undefined;
  /** Lets another program make it `leave`. By default a random one. */
  secret?: string | undefined;
}

export interface LeaveOptions extends CallOptions {
  /** The secret that it joined with. */
  secret: string;
  /** The id that it joined with, if it gave one. */
  id?: string | undefined;
}

export interface AddressesOptions extends CallOptions, WaitOptions {
  /** With `wait`: until the `version` is not this one. By default, until there is an address. */
  after?: string | undefined;
}

export interface Addresses {
  /** Each once, and sorted. */
  addresses: string[];
  version: string;
  degraded: boolean;
}

export interface LookupOptions extends CallOptions, WaitOptions {
  /** How many of the members after the responsible one to name, up to 16. */
  successors?: number | undefined;
}

export class Namespace {
  readonly #context: Context;
  readonly #path: string;

  /** @internal */
  constructor(context: Context, name: string) {
    if (context.encryption) throw invalid("a namespace cannot be encrypted");
    if (typeof name !== "string" || /^\.{0,2}$|\p{Cs}/u.test(name)) {
      throw invalid('a namespace must be text other than "", "." and "..", which no URL can carry');
    }
    this.#context = context;
    this.#path = `namespaces/${encodeURIComponent(name)}`;
  }

  /** Joins, and stays a member until the lease is released. */
  async join(address: string, options: JoinOptions = {}): Promise<Lease> {
    const { id, weight, ttl, secret = randomSecret(), signal, onError } = named(options);
    if (
      weight !== undefined &&
      !(Number.isInteger(weight) && weight >= 1 && weight <= MAX_WEIGHT)
    ) {
      throw invalid(`weight must be a whole number from 1 to ${MAX_WEIGHT}`);
    }
    const body = { address, id, weight, secret, ttl: checkedTtl(ttl) };
    const thing: Renewable = {
      onError,
      renew: (limits) =>
        this.#context.gateways.call(
          { method: "POST", path: `${this.#path}/join`, body, ...limits },
          (reply) => fields(reply, { ttl: "number" }).ttl,
        ),
      withdraw: () => this.leave(address, { id, secret }),
    };
    return lease(thing, signal);
  }

  /** Takes a member out, under all its ids. If its lease is still held, that puts it back. */
  leave(address: string, { id, secret, consistency, signal }: LeaveOptions): Promise<Removed> {
    const [path, body] = [`${this.#path}/leave`, { address, id, secret }];
    return sendRemove(this.#context, { path, body, consistency, signal });
  }

  /** Finds the member that is responsible for `key`, or null. With `wait`, it waits for a first one. */
  async lookup(key: string, options: LookupOptions = {}): Promise<Lookup | null> {
    const { successors, consistency, signal } = named(options);
    const path = `${this.#path}/lookup/${(await Place.of(this.#context, key)).path}`;
    const call = { path, query: { successors }, consistency, signal };
    return keepAsking(
      options,
      (waitLeftMs) =>
        this.#context.gateways.call({ ...call, waitLeftMs }, readLookup).catch(nullIfAbsent),
      (found) => found !== null,
    );
  }

  /** Gives the members' addresses, which is all that a load balancer needs. */
  async addresses(options: AddressesOptions = {}): Promise<Addresses> {
    const { after, consistency, signal } = named(options);
    const call = { path: `${this.#path}/addresses`, query: { after }, consistency, signal };
    return keepAsking(
      options,
      (waitLeftMs) => this.#context.gateways.call({ ...call, waitLeftMs }, readAddresses),
      ({ addresses, version }) => (after === undefined ? addresses.length > 0 : version !== after),
    );
  }

  /** Gives a `join` for each member, then `ready`, then each change. It reconnects as a key's watch does. */
  watch(options: WatchOptions = {}): AsyncGenerator<MemberEvent, void> {
    return watchMembers(this.#context.gateways, this.#path, options);
  }

  /** Reads the members, and keeps them up to date until `close`. `signal` only gives up on starting. */
  follow(options: WatchOptions = {}): Promise<Follower> {
    return Follower.start((signal) => this.watch({ ...options, signal }), options.signal);
  }

  /** Lists the members, in order of id. */
  async *members({ consistency, signal }: CallOptions = {}): AsyncGenerator<NamespaceMember, void> {
    let cursor: string | null = null;
    do {
      const page: { members: NamespaceMember[]; cursor: string | null } =
        await this.#context.gateways.call(
          { path: `${this.#path}/members`, query: { cursor }, consistency, signal },
          (reply) => {
            const { members, cursor } = fields(reply, { members: "array", cursor: "string?" });
            return { members: members.map(readMember), cursor };
          },
        );
      yield* page.members;
      cursor = page.cursor;
    } while (cursor);
  }
}

function readMember(json: unknown): NamespaceMember {
  return fields(json, { id: "string", address: "string", ttl: "number" });
}

function readLookup(reply: unknown): Lookup {
  const { successors, degraded } = fields(reply, { successors: "array", degraded: "boolean" });
  return { ...readMember(reply), successors: successors.map(readMember), degraded };
}

function readAddresses(reply: unknown): Addresses {
  const read = fields(reply, { addresses: "array", version: "string", degraded: "boolean" });
  return { ...read, addresses: read.addresses.map(String) };
}
