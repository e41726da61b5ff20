/** Namespaces, in which hosts register and anyone looks up the one responsible for a key. */

import { randomSecret } from "./bytes.js";
import { invalid } from "./error.js";
import { type CallOptions, nullIfAbsent } from "./gateways.js";
import { Lease, type LeaseOptions, type Renewable, renewed } from "./lease.js";
import { type Context, Place } from "./place.js";
import { checkedTtl, readRemoved } from "./values.js";
import { fields } from "./wire.js";

export interface NamespaceMember {
  /** Forty hex digits. */
  id: string;
  address: string;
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
}

export interface LookupOptions extends CallOptions {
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
  async join(address: string, { id, ttl, signal, onError }: JoinOptions = {}): Promise<Lease> {
    const { gateways } = this.#context;
    const member = { address, id, secret: randomSecret() };
    const body = { ...member, ttl: checkedTtl(ttl) };
    const thing: Renewable = {
      onError,
      renew: (limits) =>
        gateways.call(
          { method: "POST", path: `${this.#path}/join`, body, ...limits },
          (reply) => fields(reply, { ttl: "number" }).ttl,
        ),
      withdraw: () =>
        gateways.call({ method: "POST", path: `${this.#path}/leave`, body: member }, readRemoved),
    };
    return new Lease(thing, await renewed(thing, { signal }));
  }

  /** Finds the member that is responsible for `key`, or null if there are no members. */
  async lookup(key: string, options: LookupOptions = {}): Promise<Lookup | null> {
    const { successors, consistency, signal } = options;
    const path = `${this.#path}/lookup/${(await Place.of(this.#context, key)).path}`;
    return this.#context.gateways
      .call({ path, query: { successors }, consistency, signal }, (reply) => {
        const { successors, degraded } = fields(reply, {
          successors: "array",
          degraded: "boolean",
        });
        return { ...readMember(reply), successors: successors.map(readMember), degraded };
      })
      .catch(nullIfAbsent);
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
