/** The table of members. */

import { byId, html } from "./dom.js";
import { percent, shortId, size, whole } from "./format.js";
import { update } from "./update.js";

/** @import { CensusMember, Overview } from "./api.js" */

/**
 * @typedef {object} Member
 * @property {string} id
 * @property {string} machine
 * @property {boolean} up
 * @property {string} tone
 * @property {string} word
 * @property {CensusMember} [figures] unless it is down, or has not been counted yet
 */

const COPIED_MS = 2000;

/**
 * Who is up is this node's own finding, which is newer than the census.
 * @param {Overview} overview
 * @returns {Member[]}
 */
export function membersOf({ members, census, status, is_ready }) {
  const counted = new Map(census?.members.map((member) => [member.id, member]));
  return members.map(({ id, up, address }) => {
    const found = counted.get(id);
    const figures = up && found?.up ? found : undefined;
    const isReady = id === status.id ? is_ready : (figures?.ready ?? true);
    const word = !up ? "down" : !isReady ? "not ready" : id === status.leader ? "leader" : "up";
    const tone = word === "not ready" ? "unready" : word;
    return { id, machine: address || found?.public_url || "", up, tone, word, figures };
  });
}

/**
 * @param {Member[]} members
 * @param {string} self
 */
export function showMembers(members, self) {
  update("members", ...members.map((member) => row(member, member.id === self)));
}

/**
 * @param {Member} member
 * @param {boolean} isSelf
 */
function row({ id, machine, tone, word, figures }, isSelf) {
  const copy = html("button", "copy", "Copy id");
  copy.dataset.id = id;
  copy.ariaLabel = `Copy the id of ${shortId(id)}`;
  const self = isSelf ? html("span", "muted", " this node") : "";
  const [clock, records, used] = figures ? cells(figures) : ["–", "–", "–"];
  return html(
    "tr",
    "",
    html("td", "", html("code", "id", shortId(id)), copy, html("div", "machine", machine, self)),
    html("td", "", html("span", `state ${tone}`, word)),
    html("td", "number optional", clock),
    html("td", "number optional", records),
    html("td", "", used),
  );
}

/** @param {CensusMember} figures */
function cells({ clock_offset_ms, records, stored_bytes, capacity_bytes }) {
  const used = gauge(stored_bytes / capacity_bytes);
  used.title = `${size(stored_bytes)} of ${size(capacity_bytes)}`;
  return [`${clock_offset_ms > 0 ? "+" : ""}${whole(clock_offset_ms)} ms`, whole(records), used];
}

/** @param {number} fraction */
export function gauge(fraction) {
  const filled = html("div", "");
  filled.style.width = percent(Math.min(fraction, 1));
  return html("div", "gauge", html("div", "bar", filled), html("span", "number", percent(fraction)));
}

byId("members").addEventListener("click", ({ target }) => {
  const id = target instanceof HTMLElement ? target.dataset.id : undefined;
  if (!id) return;
  // navigator.clipboard exists only over HTTPS and on localhost, and the admin port is often neither.
  /** @param {ClipboardEvent} event */
  const fill = (event) => {
    event.clipboardData?.setData("text/plain", id);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  update("copied", document.execCommand("copy") ? `Copied the id of ${shortId(id)}` : id);
  setTimeout(update, COPIED_MS, "copied");
});
