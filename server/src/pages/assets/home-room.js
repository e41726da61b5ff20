/** The front page's live room. All that it shows of the other members is from strangers. */

import { KeyquayError } from "../keyquay.js";
import { reason } from "./api.js";
import { byId, copyButton, field, html, show } from "./dom.js";
import { whole } from "./format.js";

/** @import { Keyquay, Room, RoomEvent } from "../keyquay.js" */

const BIRDS = "Puffin Gannet Tern Heron Petrel Curlew Plover Osprey Fulmar Egret Avocet Dunlin";
const MOODS = "Brisk Calm Bold Merry Quiet Swift Sunny Keen Jolly Wise Lucky Salty";

const MAX_LINES = 200;
const MAX_MEMBERS_SHOWN = 12;
const MAX_NAME_LENGTH = 24;
const MAX_TEXT_LENGTH = 500;
const RETRY_MS = 5000;

/**
 * Each member's name, kept until its leaving has been told.
 * @type {Map<string, string>}
 */
const names = new Map();

/**
 * @param {Keyquay} quay
 * @param {string} key
 * @param {string} link what brings others here
 */
export async function enterRoom(quay, key, link) {
  const code = html("code", "", link);
  show("invitation", code, copyButton(code, "the link"));
  const isLoopback = /^(localhost|127\.[\d.]+|\[::1\])$/.test(location.hostname);
  if (isLoopback) show("elsewhere", "or this link in any browser here:");
  const state = { name: `${anyOf(MOODS)} ${anyOf(BIRDS)}` };
  /** @type {Room | undefined} */
  let room;
  byId("say").addEventListener("submit", (event) => {
    event.preventDefault();
    if (room) say(room);
  });

  for (;;) {
    try {
      room = await quay.enterRoom(key, { state, onError: () => showPresence("Reconnecting…") });
      names.set(room.id, state.name);
      showMembers(room);
      note(`You are ${state.name}. Nothing that is said here is stored.`);
      for await (const event of room) {
        tell(event);
        showMembers(room);
      }
    } catch (error) {
      showPresence("Not connected");
      if (!(error instanceof KeyquayError && error.transient)) {
        return note(`The room is closed: ${reason(error)}.`);
      }
      const pauseMs = RETRY_MS + 1000 * (error.retryAfter ?? 0);
      await new Promise((resolve) => setTimeout(resolve, pauseMs));
    }
  }
}

/** @param {Room} room */
async function say(room) {
  const text = field("message").value.trim();
  if (!text) return;
  field("message").value = "";
  append(html("p", "said own", html("bdi", "", text)));
  await room.send(text).catch((error) => {
    const outcome = error.mayHaveWritten ? "may not have arrived" : "was not sent";
    note(`“${text}” ${outcome}: ${reason(error)}.`);
  });
}

/** @param {RoomEvent} event */
function tell(event) {
  if (event.type === "gap") return note("Some messages may have been missed.");
  if (event.type === "message") {
    const text = typeof event.data === "string" ? event.data : JSON.stringify(event.data);
    const who = event.from ? badge(event.from) : html("span", "badge", "From outside the room");
    return append(html("p", "said", who, html("bdi", "", cut(text, MAX_TEXT_LENGTH))));
  }
  if (event.type !== "leave") names.set(event.id, nameIn(event.state));
  if (event.type === "state") return;
  note(html("bdi", "", names.get(event.id) ?? ""), event.type === "enter" ? " is here." : " left.");
  if (event.type === "leave") names.delete(event.id);
}

/** @param {Room} room */
function showMembers(room) {
  const others = [...room.members.keys()].filter((id) => id !== room.id);
  const shown = others.slice(0, MAX_MEMBERS_SHOWN).map((id) => html("li", "", badge(id)));
  show("members", html("li", "", badge(room.id), html("span", "muted", " (you)")), ...shown);
  showPresence(others.length > 0 ? `${whole(others.length + 1)} here` : "Only you so far", true);
}

/** @param {string} text */
function showPresence(text, isLive = false) {
  show("presence", text);
  byId("presence").classList.toggle("live", isLive);
}

/**
 * A member's name, in a colour that its id decides.
 * @param {string} id
 */
function badge(id) {
  const element = html("bdi", "badge", names.get(id) ?? "");
  element.style.setProperty("--hue", `${parseInt(id.slice(0, 4), 16) % 360}`);
  return element;
}

/** @param {(Node | string)[]} content */
function note(...content) {
  append(html("p", "note", ...content));
}

/** @param {HTMLElement} line */
function append(line) {
  const log = byId("log");
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  log.append(line);
  if (log.children.length > MAX_LINES) log.firstChild?.remove();
  if (isAtEnd || line.classList.contains("own")) log.scrollTop = log.scrollHeight;
}

/** @param {unknown} state */
function nameIn(state) {
  const { name } = Object(state);
  return typeof name === "string" && name.trim() ? cut(name, MAX_NAME_LENGTH) : "Someone";
}

/**
 * @param {string} text
 * @param {number} length
 */
const cut = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);

/** @param {string} words */
function anyOf(words) {
  const list = words.split(" ");
  return list[Math.floor(Math.random() * list.length)];
}
