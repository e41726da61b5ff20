/** Code for the visitor to copy: quoting it for a shell, colouring it, and the form's commands. */

import { token } from "./api.js";
import { byId, copyButton, html } from "./dom.js";

/** The token itself stays off the screen. */
export const curl = token ? 'curl -H "Authorization: Bearer $KEYQUAY_TOKEN"' : "curl";

/** A comment, a string or a keyword, in any of the page's languages. */
const TOKENS =
  /(^(?:\/\/|#) .*$|"(?:[^"\\\n]|\\.)*"|'[^']*'|\b(?:import|from|const|new|await|for|of|use|let|mut|while|curl|export)\b)/m;

/** @param {string} text */
export const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** @param {string} code */
export function highlighted(code) {
  const pieces = code.split(TOKENS).map((piece, index) => {
    const kind = /^["']/.test(piece) ? "string" : /^\w/.test(piece) ? "keyword" : "comment";
    return index % 2 === 0 ? piece : html("span", kind, piece);
  });
  return html("code", "", ...pieces);
}

/**
 * Shows the commands that do what the form would.
 * @param {string} gateway
 * @param {{key: string, value: string, ttl?: string, secret?: string}} typed
 */
export function showCommands(gateway, { key, value, ttl, secret }) {
  // Without the flag, curl would take these two keys for steps along the path.
  const flag = /^\.\.?$/.test(key) ? "--path-as-is " : "";
  // By way of UTF-8, since half a surrogate pair cannot be escaped.
  const escaped = encodeURIComponent(new TextDecoder().decode(new TextEncoder().encode(key)));
  /** @param {string} route */
  const url = (route) => flag + quoted(`${gateway}/v1/${route}/${escaped}`);
  /** @param {object} fields */
  const body = (fields) => `\\\n  -d ${quoted(JSON.stringify(fields))}`;
  const lines = {
    ...(token && { "First set your token": "export KEYQUAY_TOKEN='YOUR_TOKEN'" }),
    "Put the value": `${curl} ${url("keys")} ${body({ value, ttl, secret })}`,
    "Get all the key's values": `${curl} ${url("keys")}`,
    "Watch them come and go": `${curl} -N ${url("watch")}`,
    ...(secret && { "Remove yours": `${curl} ${url("remove")} ${body({ value, secret })}` }),
  };
  const commands = Object.entries(lines).map(([purpose, line]) => {
    const code = highlighted(line);
    const copy = copyButton(code, `the command to ${purpose.toLowerCase()}`);
    return html("div", "command", html("p", "", purpose), copy, code);
  });
  byId("commands").replaceChildren(...commands);
}
