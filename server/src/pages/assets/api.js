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
 * @property {Concern[]} concerns the worst first
 */

/** @typedef {{rule: string, critical: boolean, text: string}} Concern */

/**
 * @typedef {object} CensusMember
 * @property {string} id
 * @property {string} public_url
 * @property {string} zone
 * @property {number} share of all keys, those of which it should have a copy
 * @property {boolean} up
 * @property {boolean} ready
 * @property {number} records
 * @property {number} stored_bytes
 * @property {number} capacity_bytes
 * @property {number} clock_offset_ms
 */

/**
 * @typedef {Record<"puts" | "reads" | "missing" | "lost" | "mean_ms" | "median_ms" | "p95_ms", number>} Canary
 */

/**
 * @typedef {object} Census
 * @property {string} leader
 * @property {number} taken_at
 * @property {CensusMember[]} members
 * @property {number} records
 * @property {number} stored_bytes
 * @property {number} capacity_bytes
 * @property {number} usable_share
 * @property {string[]} vital_zones
 * @property {{done: number, seconds_left: number | null} | null} handoff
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

/** @typedef {{users: {client: string, share: number, refused: number}[]}} Ranking */

/**
 * @typedef {object} Overview
 * @property {number} now
 * @property {number} started_at
 * @property {Status} status
 * @property {boolean} is_ready
 * @property {{id: string, up: boolean, address: string | null}[]} members
 * @property {number} served_share
 * @property {number | null} safe_share null on a lone node
 * @property {Census | null} census
 * @property {number} connections
 * @property {number} sockets
 * @property {number} watchers
 * @property {Record<"rooms" | "members" | "watchers" | "messages" | "deliveries" | "gaps", number>} rooms
 * @property {number} waiting_writes
 * @property {Sample[]} history
 * @property {Load} load
 * @property {Record<"storage" | "time" | "memory", Ranking> | null} usage null in public
 */

/** On a private service the page is opened with `?access_token=`. */
export const token = new URLSearchParams(location.search).get("access_token")?.replaceAll(" ", "+");

/**
 * Gets `path`. A failure's message is fit to show.
 * @template Reply
 * @param {string} path relative to the page, which a proxy may have put under a prefix
 * @param {number} patienceMs
 * @returns {Promise<Reply>}
 */
export async function call(path, patienceMs) {
  const response = await fetch(path, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(patienceMs),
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
