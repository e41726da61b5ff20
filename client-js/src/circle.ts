/** A namespace's members in memory, and which keys fall to each. */

import { toBytes, toHex } from "./bytes.js";
import { keyBits } from "./place.js";

/** One of the ids under which an address has joined. */
export interface Registration {
  /** Forty hex digits. */
  id: string;
  address: string;
}

/** The keys from `first` to `last`, both included, as forty hex digits. */
export interface KeyRange {
  first: string;
  last: string;
}

const LAST_KEY = "f".repeat(40);

const toNumber = (hex: string): bigint => BigInt(`0x${hex}`);
const toKey = (number: bigint): string => number.toString(16).padStart(40, "0");

/** Sorts by id, and then by the address's bytes, so that every client gives the same answers. */
export function rankOf({ id, address }: Registration): string {
  return id + toHex(toBytes(address));
}

/** How many items of a sorted list come before the first that is not `isBefore`. */
function countBefore<T>(list: T[], isBefore: (item: T) => boolean): number {
  let [low, high] = [0, list.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isBefore(list[middle] as T)) low = middle + 1;
    else high = middle;
  }
  return low;
}

export class Circle {
  readonly #members: { rank: string; member: Registration }[] = [];

  /** It must not be there already. */
  insert(member: Registration): void {
    const rank = rankOf(member);
    this.#members.splice(this.#indexOf(rank), 0, { rank, member });
  }

  /** It must be there. */
  remove(member: Registration): void {
    this.#members.splice(this.#indexOf(rankOf(member)), 1);
  }

  /** Every member once, beginning with the one that is responsible for `key`. */
  *from(key: string): Generator<Registration, void> {
    const start = this.#indexOf(toHex(keyBits(key)));
    for (let step = 0; step < this.#members.length; step++) {
      const next = this.#members[(start + step) % this.#members.length];
      if (next) yield { ...next.member };
    }
  }

  /** The keys for which `address` is responsible, under any of its ids. */
  shareOf(address: string): Share {
    const members = this.#members.map(({ member }) => member);
    // The lowest member also has the keys above the highest.
    if (members[0]) members.push({ ...members[0], id: LAST_KEY });
    const edges: bigint[] = [];
    let previous: string | undefined;
    for (const { id, address: owner } of members) {
      const wasOwn = edges.length % 2 === 1;
      if (id !== previous && wasOwn !== (owner === address)) {
        edges.push(previous ? toNumber(previous) + 1n : 0n);
      }
      previous = id;
    }
    if (edges.length % 2 === 1) edges.push(toNumber(LAST_KEY) + 1n);
    return new Share(edges);
  }

  #indexOf(rank: string): number {
    return countBefore(this.#members, (other) => other.rank < rank);
  }
}

/** Some of the keys. */
export class Share {
  /** In order: the first key of each range, and the one just past its last. */
  readonly #edges: bigint[];

  /** The keys as ranges, in order. None wraps round, and no two touch. */
  readonly ranges: readonly KeyRange[];

  /** @internal */
  constructor(edges: bigint[]) {
    this.#edges = edges;
    this.ranges = edges.flatMap((edge, index) =>
      index % 2 === 0 ? [] : { first: toKey(edges[index - 1] as bigint), last: toKey(edge - 1n) },
    );
  }

  /** Whether `key`, which is any text, is one of them. */
  has(key: string): boolean {
    return this.#has(toNumber(toHex(keyBits(key))));
  }

  /** The keys that are not in `other`. */
  without(other: Share): Share {
    const isKept = (key: bigint): boolean => this.#has(key) && !other.#has(key);
    const all = [...new Set([...this.#edges, ...other.#edges])].sort((a, b) => Number(a - b));
    return new Share(all.filter((edge) => isKept(edge) !== isKept(edge - 1n)));
  }

  #has(key: bigint): boolean {
    return countBefore(this.#edges, (edge) => edge <= key) % 2 === 1;
  }
}
