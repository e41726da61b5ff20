/** The visitors' page: a live room, a form for keys, and this node's limits. */

import { Keyquay, randomSecret } from "../keyquay.js";
import { reason, token } from "./api.js";
import { byId, figure, show } from "./dom.js";
import { counted, exactDuration, percent, shortId, size, whole } from "./format.js";
import { showExamples } from "./home-examples.js";
import { setUpKeys } from "./home-keys.js";
import { enterRoom } from "./home-room.js";

/** A proxy may have put the node under a prefix. */
const gateway = new URL(".", location.href).href.replace(/\/$/, "");
const quay = new Keyquay(gateway, { token, retries: 1 });

// The address holds the room and the key, so that both survive a reload and can be shared. Each
// visitor starts with their own, so as not to meet what others have left.
const shared = new URLSearchParams(location.hash.slice(1));
const ownName = () => randomSecret().slice(0, 12);
// The room's name goes into code for the visitor to run, and a link can say anything.
const room = /^\w[\w-]{0,63}$/.exec(shared.get("room") ?? "")?.[0] ?? ownName();
const firstKey = shared.get("key") || `hello-${ownName()}`;

/** @param {string} key */
function remember(key) {
  history.replaceState(null, "", `#${new URLSearchParams({ room, key })}`);
  byId("second-tab").setAttribute("href", location.href);
}

async function showLimits() {
  try {
    const node = await quay.status();
    const used = percent(node.storedBytes / node.capacityBytes);
    show(
      "limits",
      figure("Largest value", size(node.maxValueBytes), counted(node.maxValueBytes, "byte")),
      figure("Longest life", exactDuration(node.maxTtl), "a longer TTL is cut"),
      figure("Capacity", size(node.capacityBytes), `${used} in use`),
      figure("Nodes up", whole(node.members), `this one is ${shortId(node.id)}`),
    );
    show("version", `Keyquay ${node.version}`);
  } catch (error) {
    show("limits", figure("Limits", "Unknown", reason(error)));
  }
}

if (token) {
  const search = `access_token=${encodeURIComponent(token)}`;
  for (const link of document.querySelectorAll("a")) link.search = search;
}
// Someone has pasted a link into a tab that already shows this page.
addEventListener("hashchange", () => location.reload());

remember(firstKey);
showExamples(gateway, room);
setUpKeys(quay, gateway, { firstKey, isShared: shared.has("key"), onKey: remember });
showLimits();
enterRoom(quay, room, `${gateway}/#room=${room}`);
