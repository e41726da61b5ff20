/** Building the page from nodes. A string only ever becomes text. */

/** @typedef {Node | string} Content */

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @param {string} id */
export const field = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * @param {string} tag
 * @param {string} className
 * @param {Content[]} content
 */
export function html(tag, className, ...content) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...content);
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Content[]} content
 */
export function svg(tag, attributes, ...content) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  element.append(...content);
  return element;
}

/**
 * Replaces an element's content, unless that is unchanged or the reader is selecting some of it.
 * @param {string} id
 * @param {Content[]} content
 */
export function show(id, ...content) {
  const element = byId(id);
  const selection = getSelection();
  if (selection?.type === "Range" && element.contains(selection.anchorNode)) return;
  const next = /** @type {HTMLElement} */ (element.cloneNode());
  next.append(...content);
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}

/**
 * One entry in a list of `.figures`.
 * @param {string} name
 * @param {string} value
 * @param {string} [detail]
 */
export function figure(name, value, detail) {
  const details = detail ? [html("dd", "detail", detail)] : [];
  return html("div", "", html("dt", "", name), html("dd", "figure", value), ...details);
}

/**
 * @param {HTMLElement} source
 * @param {string} what completes "Copy …" for a screen reader
 */
export function copyButton(source, what) {
  const button = html("button", "small", "Copy");
  button.setAttribute("aria-label", `Copy ${what}`);
  button.addEventListener("click", () => {
    getSelection()?.selectAllChildren(source);
    // `navigator.clipboard` does not exist on a page that came over plain HTTP.
    if (!document.execCommand("copy")) return;
    getSelection()?.removeAllRanges();
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  return button;
}
