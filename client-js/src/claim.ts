/** Claims: a key that has one holder at a time. */

import { type Bytes, type Value, randomSecret } from "./bytes.js";
import { KeyquayError, hasCode } from "./error.js";
import {
  type Call,
  type WaitOptions,
  afterPossibleWrite,
  keepAsking,
  nullIfAbsent,
} from "./gateways.js";
import {
  Lease,
  type LeaseOptions,
  type Limits,
  type Renewable,
  type Term,
  renewed,
} from "./lease.js";
import { type Context, Place } from "./place.js";
import { stopwatch } from "./time.js";
import { checkedTtl } from "./values.js";
import { fields } from "./wire.js";

export interface ClaimOptions extends LeaseOptions {
  /** What others see of the holder, such as its address. */
  value?: Value | undefined;
  /** The most seconds to wait for the key to become free. It may be `Infinity`. */
  wait?: number | undefined;
}

export interface HolderOptions extends WaitOptions {
  /** With `wait`: until the holder's fence is not this one, or there is no holder. */
  after?: number | undefined;
}

export interface Holder {
  /** Its value as text; null if that is not UTF-8, or was not encrypted with this client's secret. */
  value: string | null;
  /** Null only in the second case. */
  bytes: Bytes | null;
  fence: number;
  /** The whole seconds left. */
  ttl: number;
}

/** The error, with code `claimed`, for a key that somebody else holds. */
export class ClaimedError extends KeyquayError {
  readonly holder: Holder;

  /** @internal */
  constructor({ message, problem }: KeyquayError, holder: Holder) {
    super("claimed", message, { problem });
    this.holder = holder;
  }
}

/** A key that this program holds. Its `signal` aborts before anyone else can have it. */
export class Claim extends Lease {
  /** Higher than that of any earlier holder. Pass it to whatever the claim guards. */
  readonly fence: number;
  readonly #holding: Holding;

  /** @internal */
  constructor(holding: Holding, fence: number, term: Term) {
    super(holding, term);
    this.#holding = holding;
    this.fence = fence;
  }

  /** Changes the value that others see. */
  async setValue(value: Value): Promise<void> {
    await this.#holding.ask({ signal: this.signal, doubt: undefined }, value);
  }
}

/** One holder's requests. Once it has a fence, they can renew that holding and start no other. */
class Holding implements Renewable {
  readonly isExclusive = true;
  readonly onError: Renewable["onError"];
  readonly doubt = { mayHaveWritten: false };
  fence: number | undefined;
  readonly #context: Context;
  readonly #place: Place;
  readonly #ttl: number;
  readonly #secret = randomSecret();

  constructor(context: Context, place: Place, { ttl = 60, onError }: ClaimOptions) {
    this.#context = context;
    this.#place = place;
    this.#ttl = checkedTtl(ttl);
    this.onError = onError;
  }

  async ask(limits: Limits & Pick<Call, "waitLeftMs" | "doubt">, value?: Value): Promise<number> {
    const value_base64 =
      value === undefined ? value : await this.#place.sealAsBase64(["claim"], value);
    const body = { secret: this.#secret, ttl: this.#ttl, fence: this.fence, value_base64 };
    const { fence, ttl } = await this.#context.gateways.call(
      { method: "POST", path: `claims/${this.#place.path}`, body, doubt: this.doubt, ...limits },
      (reply) => fields(reply, { fence: "number", ttl: "number" }),
    );
    this.fence = fence;
    return ttl;
  }

  renew(limits: Limits): Promise<number> {
    return this.ask(limits);
  }

  withdraw(): Promise<unknown> {
    return this.#context.gateways.call(
      { method: "POST", path: `release/${this.#place.path}`, body: { secret: this.#secret } },
      (reply) => fields(reply, { released: "boolean" }),
    );
  }
}

export async function claim(context: Context, key: string, options: ClaimOptions): Promise<Claim> {
  const { value, signal } = options;
  const place = await Place.of(context, key);
  const holding = new Holding(context, place, options);
  const ask = async (waitLeftMs?: () => number): Promise<Term | KeyquayError> => {
    const age = stopwatch();
    holding.fence = undefined;
    try {
      const ttlMs = 1000 * (await holding.ask({ signal, waitLeftMs }, value));
      // Its life counts from when it was asked for, so a wait may have used that up.
      return age() < ttlMs / 3 ? { age, ttlMs } : await renewed(holding, { signal });
    } catch (error) {
      if (hasCode(error, "claimed", "claim_lost")) return error;
      throw error;
    }
  };
  const outcome = await keepAsking(options, ask, (answer) => !(answer instanceof Error)).catch(
    (error: unknown) => {
      const mayHold = holding.doubt.mayHaveWritten || holding.fence !== undefined;
      // Otherwise a key that was granted unheard would be nobody's until it expired.
      if (mayHold || signal?.aborted) holding.withdraw().catch(() => {});
      throw mayHold ? afterPossibleWrite(error) : error;
    },
  );
  if (!(outcome instanceof Error)) return new Claim(holding, holding.fence as number, outcome);
  if (outcome.code !== "claimed") throw outcome;
  throw new ClaimedError(outcome, await readHolder(place, outcome.problem));
}

export async function holder(
  context: Context,
  key: string,
  options: HolderOptions,
): Promise<Holder | null> {
  const { after, signal } = options;
  const place = await Place.of(context, key);
  const call = { path: `claims/${place.path}`, query: { after }, signal };
  const read = (reply: unknown): Promise<Holder> => readHolder(place, reply);
  return keepAsking(
    options,
    (waitLeftMs) => context.gateways.call({ ...call, waitLeftMs }, read).catch(nullIfAbsent),
    (found) => found?.fence !== after,
  );
}

async function readHolder(place: Place, json: unknown): Promise<Holder> {
  const shape = { value_base64: "string?", fence: "number", ttl: "number" } as const;
  const { value_base64, ...rest } = fields(json, shape);
  const opened = await place.open(["claim"], value_base64 ?? "");
  return { value: null, bytes: null, ...opened, ...rest };
}
