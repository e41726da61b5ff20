/** The members round a circle, zone by zone, each with an arc as long as its part of all the copies. */

import { byId, svg } from "./dom.js";
import { share } from "./format.js";
import { update } from "./update.js";

/** @import { Member } from "./members.js" */

const RADIUS = 124;
const ZONE_RADIUS = 102;
const LABEL_RADIUS = 166;

/** Angles are in turns, clockwise from the top. This is the room that a label and a node need. */
const LABEL_TURNS = 1 / 17;
const NODE_TURNS = 1 / 29;
const GAP_TURNS = 0.003;

/** In a larger ring only the members that stand out are labelled. */
const MAX_LABELS = 12;

/** About how much of the circle a letter of a zone's name takes. */
const LETTER_TURNS = 0.013;

const STAR = "M0-6.2 1.8-2.2 6-1.9 2.8 1 3.7 5.2 0 3-3.7 5.2-2.8 1-6-1.9-1.8-2.2Z";
const CROSS = "M-3.2-4.8 0-1.6 3.2-4.8 4.8-3.2 1.6 0 4.8 3.2 3.2 4.8 0 1.6-3.2 4.8-4.8 3.2-1.6 0-4.8-3.2Z";

/**
 * @param {Member[]} members zone by zone
 * @param {string} self
 */
export function drawRing(members, self) {
  const places = placesOf(members);
  const labelled = places
    .filter(({ id, tone }) => members.length <= MAX_LABELS || tone !== "up" || id === self)
    .slice(0, MAX_LABELS);
  const labelTurns = spread(labelled.map(({ turn }) => turn), LABEL_TURNS);
  const up = members.filter((member) => member.up).length;

  byId("ring").setAttribute("aria-label", `The ring, with ${up} of ${members.length} members up`);
  update(
    "ring",
    ...[...new Set(members.map(({ zone }) => zone))].filter(Boolean).map((name) => zone(name, places)),
    ...places.map((place) => svg("g", { class: `member ${place.tone}` }, range(place))),
    ...labelled.map((place, index) => label(place, labelTurns[index], place.id === self)),
    // Last, so that no arc covers them, and in a crowd those that stand out are on top.
    ...places.toSorted((a, b) => Number(a.tone !== "up") - Number(b.tone !== "up")).map(node),
    svg("text", { class: "count", y: 8 }, `${up}/${members.length}`),
    svg("text", { y: 30 }, "members up"),
  );
}

/** @typedef {Member & {turn: number, from: number, to: number}} Place */

/**
 * @param {Member[]} members
 * @returns {Place[]}
 */
function placesOf(members) {
  const counted = members.reduce((sum, { keys }) => sum + (keys ?? 0), 0);
  let end = 0;
  const arcs = members.map(({ keys }) => {
    const from = end;
    end += counted ? (keys ?? 0) / counted : 1 / members.length;
    return { from, to: end };
  });
  const turns = spread(arcs.map(({ from, to }) => (from + to) / 2), Math.min(NODE_TURNS, 0.9 / members.length));
  return members.map((member, index) => ({ ...member, ...arcs[index], turn: turns[index] }));
}

/**
 * @param {number} turn
 * @param {number} radius
 */
function point(turn, radius) {
  return [radius * Math.sin(2 * Math.PI * turn), -radius * Math.cos(2 * Math.PI * turn)];
}

/**
 * @param {number} from
 * @param {number} to which is less, for an arc that runs anticlockwise
 * @param {number} radius
 */
function arc(from, to, radius) {
  const gap = Math.sign(to - from) * Math.min(GAP_TURNS, Math.abs(to - from) / 4);
  const flags = [Math.abs(to - from - 2 * gap) > 0.5, to > from].map(Number);
  return `M${point(from + gap, radius)} A${radius} ${radius} 0 ${flags} ${point(to - gap, radius)}`;
}

/**
 * @param {string} name
 * @param {Place[]} places
 */
function zone(name, places) {
  const own = places.filter((place) => place.zone === name);
  const [from, to] = [own[0].from + 2 * GAP_TURNS, own[own.length - 1].to - 2 * GAP_TURNS];
  if (to <= from) return "";
  // In the lower half, the name runs the other way so as not to be upside down.
  const isLow = Math.abs((from + to) / 2 - 0.5) < 0.25;
  const id = `zone-${own[0].id}`;
  const baseline = isLow ? arc(to, from, ZONE_RADIUS - 7) : arc(from, to, ZONE_RADIUS - 15);
  const fits = name.length * LETTER_TURNS < to - from;
  return svg(
    "g",
    {},
    svg("path", { class: "zone", d: arc(from, to, ZONE_RADIUS) }, svg("title", {}, name)),
    svg("path", { id, d: baseline, fill: "none" }),
    svg("text", {}, svg("textPath", { href: `#${id}`, startOffset: "50%" }, fits ? name : "")),
  );
}

/** @param {Place} place */
function range({ id, keys, from, to }) {
  const title = keys === undefined ? id : `${id} keeps a copy of ${share(keys)} of the keys`;
  return svg("path", { class: "range", d: arc(from, to, RADIUS) }, svg("title", {}, title));
}

/** @param {Place} place */
function node({ id, tone, word, turn }) {
  const emblem = { leader: STAR, down: CROSS }[tone];
  return svg(
    "g",
    { class: tone, transform: `translate(${point(turn, RADIUS)})`, "data-id": id },
    svg("title", {}, `${id}: ${word}`),
    svg("circle", { class: "node", r: emblem ? 13 : 11 }),
    emblem ? svg("path", { class: "emblem", d: emblem }) : "",
  );
}

/**
 * @param {Place} place
 * @param {number} labelTurn
 * @param {boolean} isSelf
 */
function label({ id, tone, word, turn }, labelTurn, isSelf) {
  const [x, y] = point(labelTurn, LABEL_RADIUS);
  const role = isSelf ? "this node" : tone === "up" ? "" : word;
  // Text is wider than it is tall, so it stands further out at the sides.
  const at = { x: x * 1.07, y: y + (role ? -2 : 4) };
  const ends = [point(turn, RADIUS), point(labelTurn, LABEL_RADIUS - 17)];
  return svg(
    "g",
    { class: tone },
    svg("path", { class: "pointer", d: `M${ends.join(" ")}` }),
    svg("text", { class: "name", ...at }, id.slice(0, 4)),
    svg("text", { class: "role", ...at, dy: 14 }, role),
  );
}

/**
 * Nudges neighbours apart until each has its room.
 * @param {number[]} wanted in rising order
 * @param {number} room
 */
function spread(wanted, room) {
  const turns = [...wanted];
  for (let pass = 0; pass < 100; pass++) {
    for (const index of turns.keys()) {
      const next = (index + 1) % turns.length;
      const overlap = room - (turns[next] + (next ? 0 : 1) - turns[index]);
      if (overlap > 0) {
        turns[index] -= overlap / 2;
        turns[next] += overlap / 2;
      }
    }
  }
  return turns;
}
