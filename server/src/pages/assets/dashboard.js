/** The operator's page: asks the node for an overview every few seconds, and shows it. */

import { call, reason } from "./api.js";
import { Chart } from "./chart.js";
import { byId, figure, html } from "./dom.js";
import { counted, duration, latency, percent, rough, share, shortId, size, whole } from "./format.js";
import { gauge, membersOf, showMembers, showZones } from "./members.js";
import { drawRing } from "./ring.js";
import { update } from "./update.js";

/** @import { Canary, Census, Concern, Load, Overview, Ranking } from "./api.js" */

const REFRESH_MS = 2000;

/** A node that takes longer may have hung, and what is shown can no longer be believed. */
const PATIENCE_MS = 3000;

const USERS_SHOWN = 5;

const PRIVATE = "Clients are shown only on --admin-listen, opened by IP address or as localhost.";

const charts = [
  new Chart("rate", rough, [
    { name: "answered", tone: "answered", of: (sample) => sample.answered },
    { name: "refused", tone: "refused", of: (sample) => sample.refused },
    { name: "failed", tone: "failed", of: (sample) => sample.failed },
  ]),
  new Chart("latency", latency, [
    { name: "median", tone: "median", of: (sample) => sample.median_ms },
    { name: "99th percentile", tone: "p99", of: (sample) => sample.p99_ms },
  ]),
];

/** @param {Overview} overview */
function showOverview(overview) {
  const { now, status, census } = overview;
  const members = membersOf(overview);
  const uptime = duration(now - overview.started_at);

  update("identity", `node ${shortId(status.id)} · version ${status.version} · up ${uptime}`);
  update("census-age", census ? `figures from ${duration(now - census.taken_at)} ago` : "");
  showConcerns(status.concerns);
  showHandoff(census?.handoff);
  drawRing(members, status.id);
  showTotals(overview);
  for (const chart of charts) chart.draw(overview.history);
  showMembers(members, status.id);
  showZones(members, census?.vital_zones ?? []);
  showUsers("clients", overview.usage && { storage: overview.usage.storage });
  showUsers("networks", overview.usage && { time: overview.usage.time, memory: overview.usage.memory });
  showCanary(census?.canary);
  showLoad(overview.load);
  showRooms(overview);
}

/** @param {Omit<Concern, "rule">[]} concerns the worst first */
function showConcerns(concerns) {
  /** @param {{critical: boolean}} concern */
  const levelOf = ({ critical }) => (critical ? "critical" : "warning");
  const level = concerns.length ? levelOf(concerns[0]) : "healthy";
  const verdict = { healthy: "Healthy", warning: "Needs attention", critical: "In trouble" }[level];
  byId("verdict").className = level;
  update("verdict", verdict);
  update("concerns", ...concerns.map((concern) => html("li", levelOf(concern), ...withCode(concern.text))));
  document.title = `${verdict} · Keyquay`;
}

/** @param {string} text with commands between backticks */
const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? html("code", "", part) : part));

/** @param {Census["handoff"] | undefined} handoff */
function showHandoff(handoff) {
  byId("handoff-card").hidden = !handoff;
  if (!handoff) return;
  const { done, seconds_left } = handoff;
  update("time-left", seconds_left === null ? "starting" : `about ${duration(Math.max(1, seconds_left))} left`);
  update("handoff", gauge(done));
}

/** @param {Overview} overview */
function showTotals({ status, census, served_share, safe_share, connections, watchers, waiting_writes }) {
  const { stored_bytes, capacity_bytes, records } = census ?? status;
  const usable = capacity_bytes * (census?.usable_share ?? 1);
  const used = `${percent(stored_bytes / usable)} of ${size(usable)} usable`;
  update(
    "totals",
    figure("Keys served", share(served_share), "through this node"),
    safe_share === null
      ? figure("After one more loss", "–", "this node is alone")
      : figure("After one more loss", share(safe_share), "sure to be served"),
    figure("Stored in the ring", size(stored_bytes), used),
    figure("Records", whole(records), "every copy counted"),
    figure("Connections here", whole(connections), counted(watchers, "watcher")),
    figure("Waiting writes", whole(waiting_writes), "in this node's queue"),
  );
}

/**
 * @param {string} id
 * @param {Record<string, Ranking> | null} rankings by resource
 */
function showUsers(id, rankings) {
  const rows = Object.entries(rankings ?? {}).flatMap(([resource, { users }]) =>
    users.slice(0, USERS_SHOWN).map(({ client, share, refused }) => {
      const note = refused ? html("span", "state refused", `${rough(refused)} refused`) : resource;
      return html(
        "tr",
        "",
        html("td", "", html("code", "", client)),
        html("td", "number muted", note),
        html("td", "", gauge(share)),
      );
    }),
  );
  const none = html("p", "muted", rankings ? "Nobody has used any lately." : PRIVATE);
  update(id, rows.length ? html("table", "", html("tbody", "", ...rows)) : none);
}

/** @param {Load} load */
function showLoad(load) {
  const used = load.connection_bytes + load.reserved_bytes + load.held_bytes;
  update(
    "load",
    figure("Memory in use", size(used), `of ${size(load.budget_bytes)}`),
    figure("Calls waiting", whole(load.waiting_calls), "for their turn"),
    figure("Delayed", rough(load.delayed_calls), "since the start"),
    figure("Refused", rough(load.refused_for_work), "to share time"),
    figure("Refused", rough(load.refused_for_memory), "to save memory"),
    figure("Cut off", rough(load.cut_off), "to free memory"),
  );
}

/** @param {Overview} overview */
function showRooms({ sockets, rooms }) {
  update(
    "rooms",
    figure("Sockets", whole(sockets)),
    figure("Rooms kept", whole(rooms.rooms)),
    figure("In rooms", whole(rooms.members), counted(rooms.watchers, "watcher")),
    figure("Messages", whole(rooms.messages), "since the start"),
    figure("Deliveries", whole(rooms.deliveries), counted(rooms.gaps, "gap")),
  );
}

/** @param {Canary | null | undefined} canary */
function showCanary(canary) {
  if (!canary) {
    update("canary", html("p", "muted", "It is not running. --canary-interval turns it on."));
    return;
  }
  /** @param {number} ms */
  const read = (ms) => (canary.reads ? latency(ms) : "–");
  const figures = [
    figure("Put", whole(canary.puts)),
    figure("Read back", whole(canary.reads)),
    figure("Lost", whole(canary.lost), canary.missing ? `${whole(canary.missing)} missing` : ""),
    figure("Median read", read(canary.median_ms)),
    figure("Mean", read(canary.mean_ms)),
    figure("95th percentile", read(canary.p95_ms)),
  ];
  update("canary", html("dl", "figures", ...figures));
}

async function refresh() {
  const main = document.querySelector("main");
  try {
    showOverview(await call("dashboard/overview", PATIENCE_MS));
    main?.classList.remove("stale");
  } catch (error) {
    showConcerns([{ critical: true, text: `These figures are not live: ${reason(error)}.` }]);
    main?.classList.add("stale");
  }
  setTimeout(refresh, REFRESH_MS);
}

refresh();
