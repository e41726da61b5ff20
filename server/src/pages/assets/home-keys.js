/** The front page's form: put, get and remove a key's values. */

import { KeyquayError, randomSecret } from "../keyquay.js";
import { reason } from "./api.js";
import { byId, field, html } from "./dom.js";
import { counted, exactDuration, timeAhead } from "./format.js";
import { showCommands } from "./home-code.js";

/** @import { Entry, Keyquay, Value } from "../keyquay.js" */

/** @type {Keyquay} */
let quay;

/** The key whose values are listed, and where the list ends. */
let listed = { key: "", cursor: /** @type {string | null} */ (null) };

/** Numbers the actions, so that a slow reply cannot overwrite a later one. */
let latestAction = 0;

/**
 * @param {Keyquay} client
 * @param {string} gateway
 * @param {{firstKey: string, isShared: boolean, onKey: (key: string) => void}} address
 */
export function setUpKeys(client, gateway, { firstKey, isShared, onKey }) {
  quay = client;
  field("key").value = firstKey;
  field("secret").value = keptSecret();
  showCommands(gateway, typed());

  const form = byId("trial");
  form.addEventListener("input", () => showCommands(gateway, typed()));
  form.addEventListener("change", () => {
    onKey(typed().key);
    keptSecret(field("secret").value);
  });
  form.addEventListener("keydown", (event) => {
    const button = { key: "get", value: "put" }[/** @type {HTMLElement} */ (event.target).id];
    if (!button || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId(button).click();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const { key, value } = typed();
    onKey(key);
    if (event.submitter?.id === "get") act(key);
    else if (event.submitter?.id === "remove") act(key, () => remove(key, value));
    else act(key, put);
  });
  byId("more").addEventListener("click", () => act(listed.key, undefined, listed.cursor));
  if (isShared) act(firstKey);
}

function typed() {
  const [key, value, ttl, secret] = ["key", "value", "ttl", "secret"].map((id) => field(id).value);
  return { key, value, ttl: ttl.trim() || undefined, secret: secret || undefined };
}

/**
 * The secret stays with the tab, and out of the link.
 * @param {string} [replacement]
 */
function keptSecret(replacement) {
  // Short enough to be seen whole, and still 80 bits.
  const fresh = randomSecret().slice(0, 20);
  try {
    return (sessionStorage.secret = replacement ?? sessionStorage.secret ?? fresh);
  } catch {
    // The visitor has forbidden storage.
    return replacement ?? fresh;
  }
}

async function put() {
  const { key, value, ttl, secret } = typed();
  return `Stored for ${exactDuration((await quay.put(key, value, { ttl, secret })).ttl)}.`;
}

/**
 * @param {string} key
 * @param {Value} value
 */
async function remove(key, value) {
  const { secret } = typed();
  if (!secret) throw new Error("a remove needs the secret that the value was put with");
  const { removed, resent } = await quay.remove(key, value, { secret });
  if (removed) return "Removed.";
  return resent ? "It is not there now." : "Nothing was removed: no such value has this secret.";
}

/**
 * Makes a change, if one is given, and then lists a page of the key's values.
 * @param {string} key
 * @param {() => Promise<string>} [change] gives what to say of it
 * @param {string | null} [cursor] of the page to add to the list
 */
async function act(key, change, cursor = null) {
  const action = ++latestAction;
  const list = byId("values");
  report("Working…");
  let outcome = "";
  try {
    outcome = (await change?.()) ?? "";
    const page = await quay.get(key, { order: "newest", cursor });
    if (action !== latestAction) return;
    if (!cursor) list.replaceChildren();
    list.append(...page.entries.map((entry) => row(key, entry)));
    showMore({ key, cursor: page.cursor });
    const count = counted(list.children.length, "value");
    report(`${outcome} The key holds ${page.cursor ? "more than " : ""}${count}.`);
  } catch (error) {
    if (action !== latestAction) return;
    if (!cursor) list.replaceChildren();
    showMore({ key, cursor });
    if (outcome) {
      report(`${outcome} The key could not be read afterwards: ${reason(error)}.`);
    } else if (change && error instanceof KeyquayError && error.mayHaveWritten) {
      report(
        "No answer came, so that may or may not have been done. It is safe to repeat.",
        "doubt",
      );
    } else {
      report(`That failed: ${reason(error)}.`, "failed");
    }
  }
}

/** @param {typeof listed} place */
function showMore(place) {
  listed = place;
  // A button that goes must not take the keyboard's place with it.
  if (!place.cursor && document.activeElement === byId("more")) byId("values").focus();
  byId("more").hidden = !place.cursor;
}

/** @param {string} text */
function report(text, className = "") {
  byId("outcome").className = `wide ${className}`;
  byId("outcome").textContent = text.trim();
}

/**
 * @param {string} key
 * @param {Entry} entry
 */
function row(key, { value, bytes, ttl, secretHash }) {
  const text = value ?? btoa(String.fromCharCode(...bytes));
  const note = `${value === null ? "base64, " : ""}until ${timeAhead(ttl)}`;
  const item = html("li", "", html("code", "", text), html("span", "muted", note));
  if (secretHash) {
    const button = item.appendChild(html("button", "small", "Remove"));
    button.setAttribute("type", "button");
    button.setAttribute("aria-label", `Remove ${text.slice(0, 40)}`);
    button.addEventListener("click", () => {
      byId("remove").focus();
      act(key, () => remove(key, bytes));
    });
  }
  return item;
}
