/** Reading a set of entries, which a plain key and a group both are: by page, or by watching. */

import { invalid } from "./error.js";
import { type Persistent, checkFollowed, follow } from "./follow.js";
import { type CallOptions, type Gateways, type WaitOptions, keepAsking } from "./gateways.js";
import { type Stopwatch, stopwatch } from "./time.js";
import { type StreamEvent, fields } from "./wire.js";

const MAX_PAGE_ENTRIES = 1000;

export interface PageOptions extends CallOptions {
  /** The most entries on a page, up to 1,000. 100 by default. */
  limit?: number | undefined;
  /** Where an earlier page ended. */
  cursor?: string | null | undefined;
  /** By time of put; `oldest` first by default. A group is always in order of writer. */
  order?: "oldest" | "newest" | undefined;
}

export interface GetOptions extends PageOptions, WaitOptions {
  /** With `wait`: until there are this many entries. 1 by default. */
  min?: number | undefined;
  /** With `wait`: until the page's `version` is not this one. */
  after?: string | undefined;
}

export interface WatchOptions extends CallOptions, Persistent {}

export interface Page<Entry> {
  entries: Entry[];
  /** Where the next page starts, or null at the end. */
  cursor: string | null;
  /** Depends only on which entries the page holds. */
  version: string;
  /** No majority of the copies could be reached, so an entry may be missing. */
  degraded: boolean;
}

/** `ready` comes once, after a `put` for each entry that was there at the start. */
export type WatchEvent<Entry> =
  { type: "put" | "remove" | "expire"; entry: Entry } | { type: "ready"; entry?: undefined };

/** What differs between a plain key and a group. */
export interface Listing<Entry> {
  gateways: Gateways;
  pagePath: string;
  watchPath: string;
  /** What tells an entry from the others. */
  identity(json: unknown): string;
  /** Checks an entry. Gives null for one that readers skip. */
  read(json: unknown): Promise<Entry | null>;
}

/** The least that an entry has. One with a higher `seq` takes the place of its namesake. */
interface Listed {
  ttl: number;
  seq?: number;
}

export async function getPage<Entry>(
  listing: Listing<Entry>,
  options: GetOptions,
): Promise<Page<Entry>> {
  const { wait, after, min = 1 } = options;
  if (wait === undefined) {
    if ((after ?? options.min) !== undefined) throw invalid("min and after need a wait");
    return (await fetchPage(listing, options)).page;
  }
  if (after !== undefined) {
    const ask = async (waitLeftMs?: () => number): Promise<Page<Entry>> =>
      (await fetchPage(listing, options, { after, min: options.min }, waitLeftMs)).page;
    return keepAsking(options, ask, ({ version }) => version !== after);
  }

  if (!(min <= MAX_PAGE_ENTRIES)) throw invalid(`min must be at most ${MAX_PAGE_ENTRIES}`);
  // The gateway also counts the entries that readers skip.
  let skipped = 0;
  const ask = async (waitLeftMs?: () => number): Promise<Page<Entry>> => {
    const needed = Math.min(min + skipped, MAX_PAGE_ENTRIES);
    const paging = { ...options, limit: Math.max(options.limit ?? 100, needed) };
    const first = await fetchPage(listing, paging, { min: needed }, waitLeftMs);
    const { page } = first;
    skipped = first.skipped;
    while (page.cursor && page.entries.length < min) {
      const next = await fetchPage(listing, { ...paging, cursor: page.cursor });
      page.entries.push(...next.page.entries);
      page.cursor = next.page.cursor;
      page.degraded ||= next.page.degraded;
      skipped += next.skipped;
    }
    return page;
  };
  return keepAsking(options, ask, ({ entries }) => entries.length >= min);
}

export async function* allEntries<Entry>(
  listing: Listing<Entry>,
  options: PageOptions,
): AsyncGenerator<Entry, void> {
  let { cursor } = options;
  do {
    const limit = options.limit ?? MAX_PAGE_ENTRIES;
    const { page } = await fetchPage(listing, { ...options, limit, cursor });
    yield* page.entries;
    cursor = page.cursor;
  } while (cursor);
}

function fetchPage<Entry>(
  listing: Listing<Entry>,
  { limit, cursor, order, consistency, signal }: PageOptions,
  condition: { min?: number | undefined; after?: string } = {},
  waitLeftMs?: () => number,
): Promise<{ page: Page<Entry>; skipped: number }> {
  const query = { limit, cursor, order, ...condition };
  const call = { path: listing.pagePath, query, waitLeftMs, consistency, signal };
  return listing.gateways.call(call, async (body) => {
    const rest = fields(body, { cursor: "string?", version: "string", degraded: "boolean" });
    const { values, entries: listed } = fields(body, { values: "any", entries: "any" });
    const all = await Promise.all(
      ((values ?? listed) as unknown[]).map((json) => listing.read(json)),
    );
    const entries = all.filter((entry) => entry !== null);
    return { page: { entries, ...rest }, skipped: all.length - entries.length };
  });
}

interface Change<Entry> {
  event: string;
  identity: string;
  entry: Entry | null;
}

export async function* watchEntries<Entry extends Listed>(
  listing: Listing<Entry>,
  { consistency, signal, onError }: WatchOptions,
): AsyncGenerator<WatchEvent<Entry>, void> {
  const updates = follow(listing.gateways, {
    signal,
    onError,
    request: () => ({ path: listing.watchPath, query: { consistency } }),
    read: async ({ event, data }: StreamEvent): Promise<Change<Entry>> => ({
      event,
      identity: ["put", "remove", "expire"].includes(event) ? listing.identity(data) : "",
      entry: event === "put" ? await listing.read(data) : null,
    }),
  });
  const reported = new Reported<Entry>();
  for await (const update of updates) {
    yield* "change" in update ? reported.apply(update.change) : reported.catchUp(update.snapshot);
  }
}

/** The entries as the caller believes them to be. Only what differs from that is news. */
class Reported<Entry extends Listed> {
  readonly #entries = new Map<string, { entry: Entry; age: Stopwatch }>();
  #isReady = false;

  *apply({ event, identity, entry }: Change<Entry>): Generator<WatchEvent<Entry>> {
    const known = this.#entries.get(identity)?.entry;
    if (entry && (!known || (entry.seq ?? 0) > (known.seq ?? 0))) {
      checkFollowed(this.#entries.set(identity, { entry, age: stopwatch() }).size);
      yield { type: "put", entry };
    } else if (known && !entry) {
      this.#entries.delete(identity);
      yield { type: event === "expire" ? "expire" : "remove", entry: known };
    }
  }

  /** Puts go first, so that a value that was replaced is not seen to leave the key empty. */
  *catchUp(snapshot: Change<Entry>[]): Generator<WatchEvent<Entry>> {
    const present = snapshot.filter(({ entry }) => entry);
    for (const change of present) yield* this.apply(change);
    const identities = new Set(present.map(({ identity }) => identity));
    for (const [identity, { entry, age }] of this.#entries) {
      const event = age() >= 1000 * entry.ttl ? "expire" : "remove";
      if (!identities.has(identity)) yield* this.apply({ event, identity, entry: null });
    }
    if (!this.#isReady) yield { type: "ready" };
    this.#isReady = true;
  }
}
