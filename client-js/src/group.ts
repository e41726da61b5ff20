/** Signed groups: entries that only writers with the owner's grant can put. */

import { type Bytes, type Content, type Value, cleanHex, fromBase64, toBase64 } from "./bytes.js";
import { forged, invalid, named } from "./error.js";
import { secondsLeft, unixSeconds, withClock } from "./expiry.js";
import type { CallOptions } from "./gateways.js";
import type {
  GetOptions,
  Listing,
  Page,
  PageOptions,
  WatchEvent,
  WatchOptions,
} from "./listing.js";
import { allEntries, getPage, watchEntries } from "./listing.js";
import { type Context, Place } from "./place.js";
import { type Published, type SignOptions, publish } from "./publish.js";
import { SIGNED_FIELDS, readDegraded } from "./signed.js";
import { type SigningKey, statement, verify } from "./signing.js";
import { type Removed, readRemoved } from "./values.js";
import { type Request, fields } from "./wire.js";

/** The owner's leave for one writer. It is plain JSON, as `keyquay grant` prints, and no secret. */
export interface Grant {
  /** The public key of the group's owner. */
  owner: string;
  /** The group's key as the gateway knows it, in hex. */
  key: string;
  /** The writer's public key. */
  writer: string;
  /** The owner's signature. */
  grant: string;
  /** In Unix seconds. */
  grant_expires_at: number;
}

/** What one writer has put, checked against the owner's public key. */
export interface GroupEntry extends Content {
  writer: string;
  seq: number;
  /** The end of its life, in Unix seconds. */
  expiresAt: number;
  /** The whole seconds it had left when it was read. */
  ttl: number;
}

const GRANT_FIELDS = { writer: "string", grant: "string", grant_expires_at: "number" } as const;

/** The entries under an owner's public key and a key, one for each writer. */
export class Group {
  readonly #context: Context;
  readonly #owner: string;
  readonly #key: string;

  /** @internal */
  constructor(context: Context, owner: string, key: string) {
    this.#context = context;
    this.#owner = cleanHex(owner, 64, "the owner's public key");
    this.#key = key;
  }

  /** Lets `writer`, a public key, put in the group for `ttl` seconds. Nothing is sent. */
  async grant(owner: SigningKey, writer: string, { ttl }: { ttl: number }): Promise<Grant> {
    this.#checkOwner(owner);
    writer = cleanHex(writer, 64, "the writer's public key");
    if (!(ttl >= 1)) throw invalid("ttl must be a number of seconds, at least one");
    const expiry = unixSeconds() + Math.floor(ttl);
    const { place, bits } = await this.#locate();
    const grant = await owner.sign(statement("grant", this.#owner, bits, writer, expiry));
    return { owner: this.#owner, key: place.path, writer, grant, grant_expires_at: expiry };
  }

  /** Sets the writer's entry. It lives no longer than the grant. */
  async put(
    writer: SigningKey,
    grant: Grant,
    value: Value,
    options: SignOptions = {},
  ): Promise<Published> {
    const leave = await this.#checked(grant, writer);
    const { place, bits, path } = await this.#locate();
    const stored = await place.seal(["group", leave.writer], value);
    const sign = async (seq: number, expires_at: number): Promise<Request> => {
      const message = statement(
        "group-put",
        this.#owner,
        bits,
        leave.writer,
        seq,
        expires_at,
        stored,
      );
      const signature = await writer.sign(message);
      const body = { ...leave, value_base64: toBase64(stored), seq, expires_at, signature };
      return { method: "PUT", path: `groups/${path}`, body };
    };
    const notAfter = grant.grant_expires_at;
    return publish(this.#context.gateways, sign, readDegraded, named(options), notAfter);
  }

  /** Takes away the writer's own entry. */
  async remove(writer: SigningKey, grant: Grant, options: SignOptions = {}): Promise<Removed> {
    return this.#remove(
      writer,
      await this.#checked(grant, writer),
      named(options),
      grant.grant_expires_at,
    );
  }

  /**
   * Removes a writer's entry, and shuts the writer out for as long as the service allows. If its
   * grant outlasts the `expiresAt` that this returns, call it again before then.
   */
  async evict(
    owner: SigningKey,
    writer: string,
    options: CallOptions = {},
  ): Promise<Removed & Published> {
    this.#checkOwner(owner);
    writer = cleanHex(writer, 64, "the writer's public key");
    return this.#remove(
      owner,
      { writer },
      { ...named(options), seq: Number.MAX_SAFE_INTEGER, ttl: Infinity },
    );
  }

  /** Reads one page, in order of writer. It can wait, as for a plain key. */
  async get(options: GetOptions = {}): Promise<Page<GroupEntry>> {
    return getPage(await this.#listing(), named(options));
  }

  /** Reads all the entries, page after page. */
  async *entries(options: PageOptions = {}): AsyncGenerator<GroupEntry, void> {
    yield* allEntries(await this.#listing(), named(options));
  }

  /** Follows the group, as a plain key is followed. A writer's new entry is a `put` alone. */
  async *watch(options: WatchOptions = {}): AsyncGenerator<WatchEvent<GroupEntry>, void> {
    yield* watchEntries(await this.#listing(), named(options));
  }

  async #remove(
    signer: SigningKey,
    whose: { writer: string },
    options: SignOptions,
    notAfter?: number,
  ): Promise<Removed & Published> {
    const { bits, path } = await this.#locate();
    const sign = async (seq: number, expires_at: number): Promise<Request> => {
      const message = statement("group-remove", this.#owner, bits, whose.writer, seq, expires_at);
      const body = { ...whose, seq, expires_at, signature: await signer.sign(message) };
      return { method: "POST", path: `remove-from-group/${path}`, body };
    };
    return publish(this.#context.gateways, sign, readRemoved, options, notAfter);
  }

  async #listing(): Promise<Listing<GroupEntry>> {
    const { place, bits, path } = await this.#locate();
    const owner = this.#owner;
    // With a writer of another length, the same signed bytes could be cut into other fields.
    const identity = (json: unknown): string =>
      cleanHex(fields(json, { writer: "string" }).writer, 64, "writer");
    return {
      gateways: this.#context.gateways,
      pagePath: `groups/${path}`,
      watchPath: `watch-group/${path}`,
      identity,
      async read(json) {
        const writer = identity(json);
        const { grant, grant_expires_at: grantExpiresAt } = fields(json, GRANT_FIELDS);
        const { value_base64, seq, expires_at: expiresAt, signature } = fields(json, SIGNED_FIELDS);
        const stored = fromBase64(value_base64);
        const checks = await Promise.all([
          verify(owner, grant, statement("grant", owner, bits, writer, grantExpiresAt)),
          verify(
            writer,
            signature,
            statement("group-put", owner, bits, writer, seq, expiresAt, stored),
          ),
        ]);
        if (checks.includes(false) || expiresAt > grantExpiresAt) throw forged();
        const ttl = secondsLeft(expiresAt);
        const opened = await place.open(["group", writer], value_base64);
        return opened && ttl > 0 ? { ...opened, writer, seq, expiresAt, ttl } : null;
      },
    };
  }

  async #locate(): Promise<{ place: Place; bits: Bytes; path: string }> {
    const place = await Place.of(this.#context, this.#key);
    return { place, bits: place.bits, path: `${this.#owner}/${place.path}` };
  }

  #checkOwner({ publicKey }: SigningKey): void {
    if (publicKey !== this.#owner) throw invalid("this key is not the group's owner");
  }

  /** The part of a grant that goes in a request. */
  async #checked(given: Grant, { publicKey }: SigningKey): Promise<Omit<Grant, "owner" | "key">> {
    if (typeof given !== "object") throw invalid("a grant must be an object: parse its JSON first");
    const { writer, grant, grant_expires_at } = given;
    if (cleanHex(writer, 64, "the grant's writer") !== publicKey) {
      throw invalid("the grant is for another writer");
    }
    const signature = cleanHex(grant, 128, "grant");
    const { bits } = await this.#locate();
    const message = statement("grant", this.#owner, bits, publicKey, grant_expires_at);
    if (!(await verify(this.#owner, signature, message))) {
      throw invalid("the grant must be for this group, and made with the same encryption if any");
    }
    if (grant_expires_at <= unixSeconds()) throw invalid(withClock("the grant has ended"));
    return { writer: publicKey, grant: signature, grant_expires_at };
  }
}
