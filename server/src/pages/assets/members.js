/** The tables of members and of zones. */

import { byId, html } from "./dom.js";
import { percent, share, shortId, size, whole } from "./format.js";
import { update } from "./update.js";

/** @import { CensusMember, Overview } from "./api.js" */

/**
 * @typedef {object} Member
 * @property {string} id
 * @property {string} machine
 * @property {string} zone
 * @property {number} [keys] the share of all keys of which it keeps a copy, once it has been counted
 * @property {boolean} up
 * @property {string} tone
 * @property {string} word
 * @property {CensusMember} [figures] unless it is down, or has not been counted yet
 */

const COPIED_MS = 2000;

/**
 * Zone by zone. Who is up is this node's own finding, which is newer than the census.
 * @param {Overview} overview
 * @returns {Member[]}
 */
export function membersOf({ members, census, status, is_ready }) {
  const counted = new Map(census?.members.map((member) => [member.id, member]));
  const described = members.map(({ id, up, address }) => {
    const found = counted.get(id);
    const figures = up && found?.up ? found : undefined;
    const isReady = id === status.id ? is_ready : (figures?.ready ?? true);
    const word = !up ? "down" : !isReady ? "not ready" : id === status.leader ? "leader" : "up";
    const tone = word === "not ready" ? "unready" : word;
    const machine = address || found?.public_url || "";
    return { id, machine, zone: found?.zone ?? "", keys: found?.share, up, tone, word, figures };
  });
  return described.sort((a, b) => a.zone.localeCompare(b.zone));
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
function row({ id, machine, zone, keys, tone, word, figures }, isSelf) {
  const copy = html("button", "copy", "Copy id");
  copy.dataset.id = id;
  copy.ariaLabel = `Copy the id of ${shortId(id)}`;
  const where = [zone, machine].filter(Boolean).join(" · ");
  const place = html("div", "machine", `${where} `, isSelf ? html("span", "muted", "this node") : "");
  const [clock, records, used] = figures ? cells(figures) : ["–", "–", "–"];
  return html(
    "tr",
    "",
    html("td", "", html("code", "id", shortId(id)), copy, place),
    html("td", "", html("span", `state ${tone}`, word)),
    html("td", "number optional", clock),
    html("td", "number optional", keys === undefined ? "–" : share(keys)),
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

/**
 * @param {Member[]} members
 * @param {string[]} vital the zones without which some keys could not be served
 */
export function showZones(members, vital) {
  const zones = [...new Set(members.map(({ zone }) => zone))].filter(Boolean);
  byId("zones-card").hidden = !zones.length;
  update("zones", ...zones.map((zone) => zoneRow(zone, members, vital.includes(zone))));
}

/**
 * @param {string} name
 * @param {Member[]} ring
 * @param {boolean} isVital
 */
function zoneRow(name, ring, isVital) {
  const members = ring.filter(({ zone }) => zone === name);
  const isRestUp = ring.every(({ zone, up }) => up || zone === name);
  const cost = isVital ? "keys are cut off" : isRestUp ? "" : "keys are at risk";
  const up = members.filter((member) => member.up).length;
  const capacity = members.reduce((sum, { figures }) => sum + (figures?.capacity_bytes ?? 0), 0);
  const tone = up === members.length ? "up" : up ? "warning" : "down";
  return html(
    "tr",
    "",
    html("td", "", name),
    html("td", "", html("span", `state ${tone}`, `${up} of ${members.length} up`)),
    html("td", "number optional", capacity ? size(capacity) : "–"),
    html("td", "", cost ? html("span", "state warning", cost) : "all keys are served"),
  );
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
