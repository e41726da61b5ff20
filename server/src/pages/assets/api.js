/** Calls to the node that served the page, and the shapes of its replies. */

/**
 * @typedef {object} Status
 * @property {string} id
 * @property {string} version
 * @property {number} members
 * @property {string | null} leader
 * @property {number} records
 * @property {number} stored_bytes
 * @property {number} capacity_bytes
 * @property {number} max_ttl
 * @property {number} max_value_bytes
 */

/**
 * @typedef {object} Member
 * @property {string} id
 * @property {string} public_url
 * @property {boolean} up
 * @property {boolean} ready
 * @property {number} records
 * @property {number} stored_bytes
 * @property {number} capacity_bytes
 * @property {number} clock_offset_ms
 * @property {boolean} [short_of_room]
 * @property {number} [row_kinds]
 * @property {"not_due" | "no_majority" | "might_lose_writes" | "copying" | null} [not_retired]
 */

/**
 * @typedef {Record<"puts" | "reads" | "missing" | "lost" | "mean_ms" | "median_ms" | "p95_ms", number>} Canary
 */

/**
 * @typedef {object} Census
 * @property {string} leader
 * @property {number} taken_at
 * @property {Member[]} members
 * @property {number} records
 * @property {number} stored_bytes
 * @property {number} capacity_bytes
 * @property {number} under_replicated_ranges
 * @property {Canary | null} canary
 */

/**
 * A few seconds of traffic. The counts are per second, and the latencies null if there was none.
 * @typedef {Record<"at" | "answered" | "refused" | "failed", number>
 *   & Record<"median_ms" | "p99_ms", number | null>} Sample
 */

/**
 * @typedef {Record<"budget_bytes" | "connection_bytes" | "reserved_bytes" | "held_bytes"
 *   | "waiting_calls" | "delayed_calls" | "refused_for_work" | "refused_for_memory" | "cut_off",
 *   number>} Load
 */

/** @typedef {{client: string, neighbours: number, share: number}} Network */

/**
 * @typedef {object} Overview
 * @property {number} now
 * @property {number} started_at
 * @property {Status} status
 * @property {string | null} not_ready
 * @property {Census | null} census
 * @property {number} replicas
 * @property {number} connections
 * @property {number} sockets
 * @property {number} watchers
 * @property {Record<"rooms" | "members" | "watchers" | "messages" | "deliveries" | "gaps", number>} rooms
 * @property {number} waiting_writes
 * @property {Sample[]} history
 * @property {{client: string, share: number, refused: number}[] | null} clients null in public
 * @property {Load} load
 * @property {{work: Network[], memory: Network[]} | null} networks null in public
 */

/** Longer than a busy node makes a call wait for its turn. */
const PATIENCE_MS = 20_000;

/** On a private service the page is opened with `?access_token=`. */
export const token = new URLSearchParams(location.search).get("access_token")?.replaceAll(" ", "+");

/**
 * Gets `path`. A failure's message is fit to show.
 * @template Reply
 * @param {string} path relative to the page, which a proxy may have put under a prefix
 * @returns {Promise<Reply>}
 */
export async function call(path) {
  const response = await fetch(path, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new Error("the node does not answer");
  });
  // A proxy's own errors are not JSON.
  const reply = await response.json().catch(() => null);
  if (response.ok && reply) return reply;
  throw new Error(reply?.detail ?? `the reply was HTTP ${response.status}`);
}

/** @param {unknown} error */
export function reason(error) {
  return error instanceof Error ? error.message : String(error);
}
