/** The circle of keys, with each member at its id and the arc of which it is the root. */

import { byId, svg } from "./dom.js";
import { update } from "./update.js";

/** @import { Member } from "./members.js" */

const RADIUS = 124;
const LABEL_RADIUS = 166;

/** Angles are in turns, clockwise from the top. This is the room that a label and a node need. */
const LABEL_TURNS = 1 / 17;
const NODE_TURNS = 1 / 29;
const GAP_TURNS = 0.003;

/** In a larger ring only the members that stand out are labelled. */
const MAX_LABELS = 12;

const STAR = "M0-6.2 1.8-2.2 6-1.9 2.8 1 3.7 5.2 0 3-3.7 5.2-2.8 1-6-1.9-1.8-2.2Z";
const CROSS = "M-3.2-4.8 0-1.6 3.2-4.8 4.8-3.2 1.6 0 4.8 3.2 3.2 4.8 0 1.6-3.2 4.8-4.8 3.2-1.6 0-4.8-3.2Z";

/**
 * @param {Member[]} members in id order
 * @param {string} self
 */
export function drawRing(members, self) {
  const turns = members.map(({ id }) => parseInt(id.slice(0, 8), 16) / 2 ** 32);
  const nodeTurns = spread(turns, Math.min(NODE_TURNS, 0.9 / members.length));
  const places = members.map((member, index) => {
    const turn = turns[index];
    const before = turns[index - 1] ?? turns[turns.length - 1] - 1;
    const after = turns[index + 1] ?? turns[0] + 1;
    // A key's root is the nearest member, so ranges meet half way between neighbours.
    const [from, to] = [(before + turn) / 2, (turn + after) / 2];
    return { ...member, turn: nodeTurns[index], from, to };
  });
  const labelled = places
    .filter(({ id, tone }) => members.length <= MAX_LABELS || tone !== "up" || id === self)
    .slice(0, MAX_LABELS);
  const labelTurns = spread(labelled.map(({ turn }) => turn), LABEL_TURNS);
  const up = members.filter((member) => member.up).length;

  byId("ring").setAttribute("aria-label", `The ring, with ${up} of ${members.length} members up`);
  update(
    "ring",
    ...Array.from({ length: 64 }, (_, index) => tick(index)),
    ...places.map((place) => svg("g", { class: `member ${place.tone}` }, range(place))),
    ...labelled.map((place, index) => label(place, labelTurns[index], place.id === self)),
    // Last, so that no arc covers them, and in a crowd those that stand out are on top.
    ...places.toSorted((a, b) => Number(a.tone !== "up") - Number(b.tone !== "up")).map(node),
    svg("text", { class: "count", y: 8 }, `${up}/${members.length}`),
    svg("text", { y: 30 }, "members up"),
  );
}

/** @typedef {{id: string, tone: string, word: string, turn: number, from: number, to: number}} Place */

/**
 * @param {number} turn
 * @param {number} radius
 */
function point(turn, radius) {
  return [radius * Math.sin(2 * Math.PI * turn), -radius * Math.cos(2 * Math.PI * turn)];
}

/** @param {number} index of 64; every fourth starts a new first digit */
function tick(index) {
  const ends = [RADIUS - 16, RADIUS - (index % 4 ? 20 : 25)].map((at) => point(index / 64, at));
  return svg("path", { class: "tick", d: `M${ends.join(" ")}` });
}

/** @param {Place} place */
function range({ id, from, to }) {
  const gap = Math.min(GAP_TURNS, (to - from) / 4);
  const isLong = to - from - 2 * gap > 0.5;
  const [start, end] = [point(from + gap, RADIUS), point(to - gap, RADIUS)];
  const d = `M${start} A${RADIUS} ${RADIUS} 0 ${Number(isLong)} 1 ${end}`;
  const title = `${id} is the root of ${Math.round(100 * (to - from))}% of the keys`;
  return svg("path", { class: "range", d }, svg("title", {}, title));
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
