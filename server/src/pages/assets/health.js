/** What is wrong, in the words that an operator needs. */

import { counted, duration, percent, shortId } from "./format.js";

/** @import { Census, Member, Overview } from "./api.js" */
/** @typedef {{level: "warning" | "critical", text: string}} Concern */

/** The fraction of its capacity at which a member counts as nearly full. */
export const NEARLY_FULL = 0.9;

/** The leader takes a census far more often than this. */
const STALE_CENSUS_SECS = 30;

/** Why a member that is down keeps its place, where waiting for --replace-after is not all. */
const NOT_RETIRED = {
  no_majority: "half of the members or more are down. Bring some back, or use keyquay admin forget",
  might_lose_writes: "some writes may be on no member that is up. Bring members back, or use keyquay admin forget",
  copying: "copies are still being made after an earlier change",
};

/**
 * @param {Member} member
 * @param {string | null} leader
 */
export function stateOf(member, leader) {
  if (!member.up) return { tone: "down", word: "down" };
  if (!member.ready) return { tone: "unready", word: "not ready" };
  return member.id === leader ? { tone: "leader", word: "leader" } : { tone: "up", word: "up" };
}

/** @param {{stored_bytes: number, capacity_bytes: number}} holder */
export function fullness({ stored_bytes, capacity_bytes }) {
  return capacity_bytes && stored_bytes / capacity_bytes;
}

/**
 * The worst first; none if all is well.
 * @param {Overview} overview
 * @returns {Concern[]}
 */
export function concerns({ now, status, not_ready, census, replicas, history, load }) {
  const found = census
    ? [...ringConcerns(census), ...stuckRepairs(census), ...fragility(census, replicas)]
    : [];
  if (not_ready) found.unshift(critical(`This node is not ready: ${not_ready}.`));
  if (history.at(-1)?.failed) found.push(critical("Requests are failing for want of replicas."));
  // The rest is kept for reads and for peers.
  if (load.connection_bytes + load.held_bytes >= NEARLY_FULL * (5 / 8) * load.budget_bytes) {
    found.push(warning("--request-memory is nearly used up, so the heaviest clients are cut off."));
  }
  if (!status.leader) found.push(warning("No leader is known, so no lost member is replaced."));
  if (!census) {
    found.push(warning("There is no census yet, so only this node is shown."));
  } else if (now - census.taken_at > STALE_CENSUS_SECS) {
    found.push(warning(`The latest census is ${duration(now - census.taken_at)} old.`));
  }
  return found.sort((a, b) => a.level.localeCompare(b.level));
}

/** @param {Census} census */
function ringConcerns({ members, under_replicated_ranges, canary }) {
  const found = [];
  const down = members.filter((member) => !member.up);
  const unready = members.filter((member) => member.up && !member.ready);
  const short = `Copies are short in ${counted(under_replicated_ranges, "range")} of keys.`;
  const faults = [
    down.length ? `${subject(down)} down.` : "",
    unready.length ? `${subject(unready)} not ready.` : "",
    under_replicated_ranges ? short : "",
  ].filter(Boolean);
  if (faults.length) {
    found.push((2 * down.length >= members.length ? critical : warning)(faults.join(" ")));
  }
  const full = members.filter((member) => fullness(member) >= NEARLY_FULL);
  if (full.length) found.push(warning(`${subject(full)} over ${percent(NEARLY_FULL)} full.`));
  if (canary?.lost) found.push(critical(`The canary has lost ${counted(canary.lost, "value")}.`));
  if (canary?.missing) {
    found.push(warning(`The canary cannot find ${counted(canary.missing, "value")}.`));
  }
  return found;
}

/**
 * What keeps the ring from mending itself.
 * @param {Census} census
 */
function stuckRepairs({ members }) {
  const found = [];
  const full = members.filter((member) => member.short_of_room);
  if (full.length) {
    const remedy = "Raise --capacity, or add a node.";
    found.push(warning(`The ring is short of room. ${subject(full)} missing copies. ${remedy}`));
  }
  for (const [reason, words] of Object.entries(NOT_RETIRED)) {
    const kept = members.filter((member) => member.not_retired === reason);
    if (kept.length) found.push(warning(`${subject(kept)} not retired: ${words}.`));
  }
  const mostKinds = Math.max(...members.map((member) => member.row_kinds ?? 0));
  const outdated = members.filter((member) => member.up && (member.row_kinds ?? 0) < mostKinds);
  if (outdated.length) {
    const effect = "so copies are not repaired between old and new. Finish the upgrade.";
    found.push(warning(`${subject(outdated)} on an older release, ${effect}`));
  }
  return found;
}

/**
 * A key is served by a majority of its copies, and of one or two copies that is all of them.
 * @param {Census} census
 * @param {number} replicas
 */
function fragility({ members }, replicas) {
  const found = [];
  if (members.length === 2) {
    found.push(warning("A ring of two stops serving when either member is down. Add a third."));
  }
  if (members.length > 1 && replicas < 3) {
    const risk = `With --replicas ${replicas}, some keys fail while any member is down.`;
    found.push(warning(`${risk} Use 3.`));
  }
  return found;
}

/** @param {Member[]} members */
function subject(members) {
  const ids = new Intl.ListFormat("en").format(members.map(({ id }) => shortId(id)));
  return members.length === 1 ? `Member ${ids} is` : `Members ${ids} are`;
}

/** @type {(text: string) => Concern} */
const warning = (text) => ({ level: "warning", text });

/** @type {(text: string) => Concern} */
const critical = (text) => ({ level: "critical", text });
