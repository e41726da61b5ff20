// Scenarios that make no sense with encryption.

import { all, fails, same, values } from "./checks.js";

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

  async "members join a namespace, are looked up, and leave"({ alice, bob, key }) {
    const [name, low, high] = [`${key}/../é?`, "1".repeat(40), "9".repeat(40)];
    same(await bob.namespace(name).lookup(".."), null);
    const first = await alice.namespace(name).join("10.0.0.1:1", { id: low });
    const second = await alice.namespace(name).join("10.0.0.2:2", { id: high });
    const found = await bob.namespace(name).lookup("5".repeat(40), { successors: 1 });
    same([found.address, found.successors[0].id], ["10.0.0.2:2", low]);
    await second.release();
    same(
      (await all(bob.namespace(name).members())).map(({ id }) => id),
      [low],
    );
    await first.release();
    await fails((async () => alice.encrypted(key).namespace(name))(), "invalid_request");
  },

  async "a gateway describes itself"({ alice, key }) {
    const { members, maxValueBytes } = await alice.status();
    same([members, maxValueBytes, await alice.whoami()], [3, 6144, "127.0.0.1"]);
    same([(await alice.route(key)).replicas.length, await alice.iceServers()], [3, []]);
  },
};
