// A chat among any number of pages, which talk directly once Keyquay has introduced them.
//
// The address ends with a random secret, which both names the room and encrypts what passes
// through it. `?gateway=` chooses the service, and may be repeated.

import { Keyquay, randomSecret } from "keyquay";
import { keepMesh } from "./mesh.js";

/** @type {<Tag extends keyof HTMLElementTagNameMap>(tag: Tag) => HTMLElementTagNameMap[Tag]} */
const first = (tag) => document.getElementsByTagName(tag)[0];

/** @param {string} text */
const report = (text) => (first("p").textContent = text);

/** @param {string} text */
const show = (text) => (first("ul").appendChild(document.createElement("li")).textContent = text);

/** @type {Set<RTCDataChannel>} */
const channels = new Set();

function openChannels() {
  for (const channel of channels) if (channel.readyState !== "open") channels.delete(channel);
  report(`Connected to ${channels.size} other ${channels.size === 1 ? "page" : "pages"}.`);
  return channels;
}

first("form").onsubmit = (event) => {
  event.preventDefault();
  const { value } = first("input");
  for (const channel of openChannels()) channel.send(value);
  show(`You: ${value}`);
  first("form").reset();
};

location.hash ||= randomSecret();
first("a").href = location.href;

try {
  const gateways = new URLSearchParams(location.search).getAll("gateway");
  const quay = new Keyquay(gateways.length > 0 ? gateways : "http://127.0.0.1:5851");
  const iceServers = await quay.iceServers();
  const room = await quay.encrypted(location.hash.slice(1)).enterRoom("webrtc");
  addEventListener("pagehide", () => room.leave());
  openChannels();
  await keepMesh(room, iceServers, (id, channel) => {
    channels.add(channel);
    channel.onmessage = ({ data }) => show(`${id.slice(0, 6)}: ${data}`);
    channel.onclose = openChannels;
    openChannels();
  });
} catch (error) {
  report(String(error));
}
