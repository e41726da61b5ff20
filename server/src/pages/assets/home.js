/** The visitors' page: this node's limits, lines for a shell, and a form to put and get. */

import { call, reason, token } from "./api.js";
import { byId, figure, html, show } from "./dom.js";
import { counted, duration, percent, shortId, size, whole } from "./format.js";

/** @import { Status } from "./api.js" */
/** @typedef {{value: string | null, value_base64: string, ttl: number}} Entry */

/** @param {string} id */
const field = (id) => /** @type {HTMLInputElement} */ (byId(id));

async function showLimits() {
  try {
    /** @type {Status} */
    const node = await call("v1/status");
    const used = percent(node.stored_bytes / node.capacity_bytes);
    show(
      "limits",
      figure("Largest value", size(node.max_value_bytes), counted(node.max_value_bytes, "byte")),
      figure("Longest life", duration(node.max_ttl), "a longer TTL is cut"),
      figure("Capacity", size(node.capacity_bytes), `${used} in use`),
      figure("Nodes up", whole(node.members), `this one is ${shortId(node.id)}`),
    );
    show("version", `Keyquay ${node.version}`);
  } catch (error) {
    show("limits", figure("Limits", "Unknown", reason(error)));
  }
}

/** @param {string} key of characters that mean nothing to a shell or in a URL */
function showCommands(key) {
  const api = new URL("v1", location.href).href.replaceAll("'", "%27");
  const curl = token ? `curl -H "Authorization: Bearer $KEYQUAY_TOKEN"` : "curl";
  const secret = randomHex(16);
  const lines = {
    "Put a value for ten minutes": `'${api}/keys/${key}' -d '{"value":"ahoy","ttl":"10m","secret":"${secret}"}'`,
    "Get all the values under the key": `'${api}/keys/${key}'`,
    "Watch values come and go": `-N '${api}/watch/${key}'`,
    "Remove yours, with its secret": `'${api}/remove/${key}' -d '{"value":"ahoy","secret":"${secret}"}'`,
  };
  const commands = Object.entries(lines).map(([purpose, line]) => {
    const code = html("code", "", `${curl} ${line}`);
    return html("div", "command", html("p", "muted", purpose), code, copyButton(code));
  });
  show("commands", ...commands);
}

/** @param {number} bytes */
function randomHex(bytes) {
  const random = crypto.getRandomValues(new Uint8Array(bytes));
  return Array.from(random, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {HTMLElement} source */
function copyButton(source) {
  const button = html("button", "", "Copy");
  button.addEventListener("click", () => {
    getSelection()?.selectAllChildren(source);
    // `navigator.clipboard` does not exist on a page that came over plain HTTP.
    if (document.execCommand("copy")) button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  return button;
}

/**
 * Puts if asked to, and then gets.
 * @param {boolean} isPut
 * @returns {Promise<{outcome: string, values: Entry[]}>}
 */
async function putAndGet(isPut) {
  const key = field("key").value;
  if (key === "." || key === "..") throw new Error("a browser cannot send this key in a URL");
  const path = `v1/keys/${encodeURIComponent(key)}`;
  let outcome = "";
  if (isPut) {
    const put = { value: field("value").value, ttl: field("ttl").value.trim() || null };
    /** @type {{ttl: number}} */
    const stored = await call(path, put);
    outcome = `Stored for ${duration(stored.ttl)}. `;
  }
  try {
    /** @type {{values: Entry[], cursor: string | null}} */
    const { values, cursor } = await call(`${path}?order=newest`);
    const held = `${cursor ? "more than " : ""}${counted(values.length, "value")}`;
    return { outcome: `${outcome}The key holds ${held}.`, values };
  } catch (error) {
    if (!isPut) throw error;
    return { outcome: `${outcome}It could not be read back: ${reason(error)}.`, values: [] };
  }
}

/** @param {Entry} entry */
function listed({ value, value_base64, ttl }) {
  const note = `${value === null ? "base64, " : ""}${duration(ttl)} left`;
  return html("li", "", html("code", "", value ?? value_base64), html("span", "muted", note));
}

/** Numbers the submissions, so that a slow reply cannot overwrite a later one. */
let submissions = 0;

byId("trial").addEventListener("submit", async (event) => {
  event.preventDefault();
  const isPut = event.submitter?.getAttribute("value") === "put";
  const submission = ++submissions;
  byId("outcome").className = "";
  byId("outcome").textContent = isPut ? "Putting…" : "Getting…";
  const result = await putAndGet(isPut).catch((error) => ({
    outcome: `That failed: ${reason(error)}.`,
    values: null,
  }));
  if (submission !== submissions) return;
  byId("outcome").className = result.values ? "" : "failed";
  byId("outcome").textContent = result.outcome;
  byId("values").replaceChildren(...(result.values ?? []).map(listed));
});

// Each visitor starts with a key of their own, so as not to meet what others have left.
const firstKey = `hello-${randomHex(4)}`;
field("key").value = firstKey;
showCommands(firstKey);
showLimits();
if (token) for (const link of document.links) link.search = `access_token=${encodeURIComponent(token)}`;
