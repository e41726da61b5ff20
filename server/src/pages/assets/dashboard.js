/** The operator's page: asks the node for an overview every few seconds, and shows it. */

import { call, reason } from "./api.js";
import { Chart } from "./chart.js";
import { byId, figure, html, show } from "./dom.js";
import { counted, duration, latency, percent, rough, shortId, size, whole } from "./format.js";
import { NEARLY_FULL, concerns, fullness, stateOf } from "./health.js";
import { drawRing } from "./ring.js";

/** @import { Canary, Load, Member, Overview } from "./api.js" */
/** @import { Concern } from "./health.js" */

const REFRESH_MS = 2000;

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
  const ready = !overview.not_ready;
  const alone = { ...status, public_url: "", up: true, ready, clock_offset_ms: 0 };
  const members = census?.members ?? [alone];
  const uptime = duration(now - overview.started_at);

  show("identity", `node ${shortId(status.id)} · version ${status.version} · up ${uptime}`);
  show("census-age", census ? `counted ${duration(now - census.taken_at)} ago` : "");
  showConcerns(concerns(overview));
  drawRing(members, status.leader, status.id);
  showTotals(overview);
  for (const chart of charts) chart.draw(overview.history);
  show("members", ...members.map((member) => memberRow(member, overview)));
  showClients(overview);
  showCanary(census?.canary);
  showLoad(overview.load);
  showNetworks(overview);
  showRooms(overview);
}

/** @param {Concern[]} found the worst first */
function showConcerns(found) {
  const level = found.at(0)?.level ?? "healthy";
  const verdict = { healthy: "Healthy", warning: "Needs attention", critical: "In trouble" }[level];
  byId("verdict").className = level;
  show("verdict", verdict);
  show("concerns", ...found.map(({ level, text }) => html("li", level, text)));
  document.title = `${verdict} · Keyquay`;
}

/** @param {Overview} overview */
function showTotals({ status, census, connections, watchers, waiting_writes }) {
  const ring = census ?? status;
  const used = `${percent(fullness(ring))} of ${size(ring.capacity_bytes)}`;
  show(
    "totals",
    figure("Stored in the ring", size(ring.stored_bytes), used),
    figure("Records", whole(ring.records), "every copy counted"),
    figure("Connections here", whole(connections), counted(watchers, "watcher")),
    figure("Waiting writes", whole(waiting_writes), "in this node's queue"),
  );
}

/**
 * @param {Member} member
 * @param {Overview} overview
 */
function memberRow(member, { status }) {
  const { tone, word } = stateOf(member, status.leader);
  const id = html("code", "id", member.id);
  id.title = member.id;
  const offset = `${member.clock_offset_ms > 0 ? "+" : ""}${whole(member.clock_offset_ms)} ms`;
  const used = gauge(fullness(member), fullness(member) >= NEARLY_FULL ? "warning" : "");
  used.title = `${size(member.stored_bytes)} of ${size(member.capacity_bytes)}`;
  const self = member.id === status.id ? html("span", "muted optional", " this node") : "";
  return html(
    "tr",
    "",
    html("td", "", id, self),
    html("td", "", html("span", `state ${tone}`, word)),
    html("td", "muted optional", member.public_url || "–"),
    html("td", "number optional", member.up ? offset : "–"),
    html("td", "number optional", member.up ? whole(member.records) : "–"),
    html("td", "", member.up ? used : "–"),
  );
}

/** @param {Overview} overview */
function showClients({ clients }) {
  if (!clients) {
    show("clients", html("p", "muted", PRIVATE));
    return;
  }
  if (!clients.length) {
    show("clients", html("p", "muted", "Nobody has put anything here lately."));
    return;
  }
  const rows = clients.map(({ client, share, refused }) => {
    const refusals = refused ? html("span", "state refused", `${rough(refused)} refused`) : "";
    return html(
      "tr",
      "",
      html("td", "", html("code", "", client)),
      html("td", "number", refusals),
      html("td", "", gauge(share, "")),
    );
  });
  show("clients", html("table", "", html("tbody", "", ...rows)));
}

/** @param {Load} load */
function showLoad(load) {
  const used = load.connection_bytes + load.reserved_bytes + load.held_bytes;
  show(
    "load",
    figure("Memory in use", size(used), `of ${size(load.budget_bytes)}`),
    figure("Calls waiting", whole(load.waiting_calls), "for their turn"),
    figure("Delayed", rough(load.delayed_calls), "since the start"),
    figure("Refused for time", rough(load.refused_for_work)),
    figure("Refused for memory", rough(load.refused_for_memory)),
    figure("Cut off", rough(load.cut_off), "to free memory"),
  );
}

/** @param {Overview} overview */
function showNetworks({ networks }) {
  const resources = Object.entries({ time: networks?.work, memory: networks?.memory });
  const rows = resources.flatMap(([resource, heaviest = []]) =>
    heaviest.map(({ client, neighbours, share }) => {
      const more = neighbours ? html("span", "muted", ` and ${whole(neighbours)} more`) : "";
      return html(
        "tr",
        "",
        html("td", "", html("code", "", client), more),
        html("td", "number muted", resource),
        html("td", "", gauge(share, "")),
      );
    }),
  );
  const none = html("p", "muted", networks ? "Nobody is asking for anything." : PRIVATE);
  show("networks", rows.length ? html("table", "", html("tbody", "", ...rows)) : none);
}

/** @param {Overview} overview */
function showRooms({ sockets, rooms }) {
  show(
    "rooms",
    figure("Sockets", whole(sockets)),
    figure("Rooms kept", whole(rooms.rooms)),
    figure("In rooms", counted(rooms.members, "member"), counted(rooms.watchers, "watcher")),
    figure("Messages", whole(rooms.messages), "since the start"),
    figure("Deliveries", whole(rooms.deliveries), counted(rooms.gaps, "gap")),
  );
}

/** @param {Canary | null | undefined} canary */
function showCanary(canary) {
  if (!canary) {
    show("canary", html("p", "muted", "It is not running. --canary-interval turns it on."));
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
  show("canary", html("dl", "figures", ...figures));
}

/**
 * @param {number} fraction
 * @param {string} tone
 */
function gauge(fraction, tone) {
  const filled = html("div", tone);
  filled.style.width = percent(Math.min(fraction, 1));
  return html("div", "gauge", html("div", "bar", filled), html("span", "number", percent(fraction)));
}

async function refresh() {
  const main = document.querySelector("main");
  try {
    showOverview(await call("dashboard/overview"));
    main?.classList.remove("stale");
  } catch (error) {
    showConcerns([{ level: "critical", text: `These figures are not live: ${reason(error)}.` }]);
    main?.classList.add("stale");
  }
  setTimeout(refresh, REFRESH_MS);
}

refresh();
