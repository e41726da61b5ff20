// Scenarios that make no sense with encryption.

import { same, values } from "./checks.js";

async function sha1(text) {
  const bytes = await crypto.subtle.digest("SHA-1", new TextEncoder().encode(text));
  return Array.from(new Uint8Array(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export default {
  async "any text is a key of its own"({ alice, bob, key }) {
    const awkward = [
      "",
      ".",
      "..",
      "a/../b",
      "b",
      "../../v1",
      "a\\..\\b",
      "%2e%2e",
      "a//b/",
      "/",
      " ",
    ];
    for (const text of [...awkward, "?#&+=%", "a\0\n", "\ud800", "東京 é", "x".repeat(100_000)]) {
      await alice.put(text, key, { secret: "mine" });
      const hashed = await sha1(text);
      same([text, values((await bob.get(hashed.toUpperCase())).entries)], [text, [key]]);
      same(values((await bob.get(text, { wait: 60 })).entries), [key]);
      await bob.remove(hashed, key, { secret: "mine" });
    }
  },

  async "a key of any length is the SHA-1 of its text"({ alice, key }) {
    for (const length of [55, 56, 63, 64, 119, 120]) {
      const text = key.padEnd(length, "x");
      await alice.put(text, "here");
      same(values((await alice.get(await sha1(text))).entries), ["here"]);
    }
  },

  async "a gateway describes itself"({ alice, key }) {
    const { members, maxValueBytes } = await alice.status();
    same([members, maxValueBytes, await alice.whoami()], [3, 6144, "127.0.0.1"]);
    same([(await alice.route(key)).replicas.length, await alice.iceServers()], [3, []]);
  },
};
