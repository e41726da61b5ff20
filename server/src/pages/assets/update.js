/** Changing a part of the page in place, so that a selection and the keyboard's focus survive. */

import { byId } from "./dom.js";

/** @import { Content } from "./dom.js" */

/**
 * Makes an element's content the same as `content`, touching only what differs. Listeners on the
 * new content may be lost, so listen on the element itself.
 * @param {string} id
 * @param {Content[]} content
 */
export function update(id, ...content) {
  const wanted = document.createDocumentFragment();
  wanted.append(...content);
  updateChildren(byId(id), wanted);
}

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function updateChildren(shown, wanted) {
  const children = [...wanted.childNodes];
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
  for (const [index, child] of children.entries()) {
    const old = shown.childNodes[index];
    if (!old) {
      shown.appendChild(child);
    } else if (old.nodeName !== child.nodeName) {
      old.replaceWith(child);
    } else if (old instanceof Element && child instanceof Element) {
      updateAttributes(old, child);
      updateChildren(old, child);
    } else if (old.nodeValue !== child.nodeValue) {
      old.nodeValue = child.nodeValue;
    }
  }
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 */
function updateAttributes(shown, wanted) {
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (value === shown.getAttribute(name)) continue;
    // The page's policy lets a script set a style only as a property.
    if (name === "style" && shown instanceof HTMLElement) shown.style.cssText = value ?? "";
    else if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}
