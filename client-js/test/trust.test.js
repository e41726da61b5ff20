// What a gateway that lies, or a stranger who knows a key, can and cannot do.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Keyquay, PATIENCE, SigningKey, randomSecret } from "./harness/client.js";
import { startNode } from "./harness/nodes.js";
import { impostor, liar } from "./harness/proxies.js";
import { all, fails, heard, told, values } from "./portable/checks.js";

const SHARED = "a secret that only these tests share";

const node = await startNode(["--rate-limit", "off"]);
const direct = new Keyquay(node.url);
const [owner, writer] = [await SigningKey.generate(), await SigningKey.generate()];

/** Changes the first character of a field, to another that is valid in a number, hex and base64. */
const altering = (field) => (text) =>
  text.replace(
    new RegExp(`("${field}":"?)(.)`),
    (_, name, first) => name + (first === "2" ? "3" : "2"),
  );

/** A client whose requests are noted. */
async function overheard(t) {
  const requests = [];
  const url = await impostor(t, ({ path, body = "", forward }) => {
    requests.push({ path, body: String(body) });
    return forward(node);
  });
  return [new Keyquay(url), requests];
}

test("a gateway that alters a record is caught, and passed over", PATIENCE, async (t) => {
  const { hash } = await direct.putImmutable("terms");
  await direct.putSigned(owner, "home", "203.0.113.7");
  const reads = [
    ["value_base64", "terms", (quay) => quay.getImmutable(hash)],
    ...["value_base64", "seq", "expires_at", "signature"].map((field) => [
      field,
      "203.0.113.7",
      (quay) => quay.getSigned(owner.publicKey, "home"),
    ]),
  ];
  for (const [field, value, read] of reads) {
    const url = await liar(t, node, altering(field));
    await fails(read(new Keyquay(url)), "forged");
    assert.equal((await read(new Keyquay([url, node.url]))).value, value);
  }
  const elsewhere = await impostor(t, () => fetch(`${node.url}/v1/signed/${owner.publicKey}/home`));
  await fails(new Keyquay(elsewhere).getSigned(owner.publicKey, "office"), "forged");
});

test(
  "a gateway that alters a group's entry is caught, in a page and in a watch",
  PATIENCE,
  async (t) => {
    const group = direct.group(owner.publicKey, "fleet");
    await group.put(writer, await group.grant(owner, writer.publicKey, { ttl: 600 }), "10.0.0.7");
    for (const field of [
      "value_base64",
      "seq",
      "expires_at",
      "signature",
      "grant",
      "grant_expires_at",
    ]) {
      const lying = new Keyquay(await liar(t, node, altering(field))).group(
        owner.publicKey,
        "fleet",
      );
      await fails(lying.get(), "forged");
      await fails(lying.watch().next(), "forged");
    }
  },
);

test("a signed record that has expired is no record", PATIENCE, async (t) => {
  const { expiresAt } = await direct.putSigned(owner, "old", "203.0.113.7");
  t.mock.method(Date, "now", () => 1000 * expiresAt);
  assert.equal(await direct.getSigned(owner.publicKey, "old"), null);
});

test("a client whose clock is two hours off works, or says so", PATIENCE, async (t) => {
  const group = direct.group(owner.publicKey, "clocks");
  const grant = await group.grant(owner, writer.publicKey, { ttl: 3600 });
  await group.put(writer, grant, "here");
  await direct.putSigned(owner, "clocks", "here");
  const { now } = Date;
  const blamesTheClock = async (promise, code) =>
    assert.match((await fails(promise, code)).message, /check this machine's clock/);

  for (const hours of [2, -2]) {
    t.mock.method(Date, "now", () => now() + hours * 3_600_000);
    const [claim, room] = [await direct.claim("clocks"), await direct.enterRoom("clocks")];
    assert.deepEqual([claim.live, (await direct.put("clocks", `${hours}`)).ttl], [true, 3600]);
    await Promise.all([claim.release(), room.send("now")]);
    room.leave();
    if (hours > 0) {
      await blamesTheClock(direct.getSigned(owner.publicKey, "clocks"), "wrong_clock");
      await blamesTheClock(group.get(), "wrong_clock");
      await blamesTheClock(group.watch().next(), "wrong_clock");
    } else {
      assert.equal((await direct.getSigned(owner.publicKey, "clocks")).value, "here");
      await blamesTheClock(direct.putSigned(owner, "clocks", "later"), "invalid_request");
    }
    await blamesTheClock(group.put(writer, grant, "later"), "invalid_request");
  }
});

test("a gateway cannot use up a signer's numbers", PATIENCE, async (t) => {
  const stale = { code: "stale_sequence", detail: "no", current_seq: 2 ** 53 - 2 };
  let requests = 0;
  const url = await impostor(t, () => (requests++, Response.json(stale, { status: 409 })));
  await fails(new Keyquay(url).putSigned(owner, "home", "v"), "stale_sequence");
  assert.equal(requests, 1);
});

test("an encrypted client sends no name, value, state or message", PATIENCE, async (t) => {
  const [open, requests] = await overheard(t);
  const [quay, word] = [open.encrypted(SHARED), "confidential"];
  await quay.put(word, word);
  await quay.putImmutable(word);
  await quay.putSigned(owner, word, word);
  const group = quay.group(owner.publicKey, word);
  await group.put(writer, await group.grant(owner, writer.publicKey, { ttl: 60 }), word);
  await (await quay.claim(word, { value: word })).release();
  const room = await quay.enterRoom(word, { state: word });
  await Promise.all([
    room.setState([word]),
    room.send(word),
    quay.sendToRoom(word, word),
    quay.route(word),
  ]);
  room.leave();

  const sent = JSON.stringify(requests);
  const decoded = sent
    .match(/[\w+/]{16,}/g)
    .map((text) => Buffer.from(text, "base64").toString("latin1"));
  const sha1 = Buffer.from(await crypto.subtle.digest("SHA-1", Buffer.from(word))).toString("hex");
  assert.equal(requests.length, 11);
  assert.ok(![sent, ...decoded].some((text) => text.includes(word) || text.includes(sha1)));
});

test("readers skip junk, altered values and copies under an encrypted key", PATIENCE, async (t) => {
  const [open, requests] = await overheard(t);
  const [quay, key] = [direct.encrypted(SHARED), randomSecret()];
  await open.encrypted(SHARED).put(key, "red");
  const name = requests[0].path.split("/").at(-1);
  const [{ bytes }] = (await direct.get(name)).entries;
  await direct.put(name, bytes, { secret: "theirs" });
  for (const junk of ["", "junk", bytes.with(12, bytes[12] ^ 1)]) await direct.put(name, junk);

  const watch = quay.watch(key);
  assert.deepEqual(await told(watch, 2), ["put red", "ready"]);
  assert.deepEqual(values((await quay.get(key, { wait: 0.05, min: 2 })).entries), ["red"]);
  const waiting = quay.get(key, { wait: Infinity, min: 2, limit: 2 });
  await direct.remove(name, bytes, { secret: "theirs" });
  await quay.put(key, "blue");
  assert.deepEqual(values((await waiting).entries), ["red", "blue"]);
  assert.deepEqual(values(await all(quay.entries(key, { limit: 1 }))), ["red", "blue"]);
  assert.deepEqual(await told(watch, 1), ["put blue"]);
  await watch.return();

  const squatter = await direct.claim(name, { value: "junk" });
  assert.equal((await fails(quay.claim(key), "claimed")).holder.bytes, null);
  await squatter.release();
});

test(
  "a stranger in an encrypted room is not seen, even with a member's own words",
  PATIENCE,
  async (t) => {
    const [open, requests] = await overheard(t);
    const key = randomSecret();
    const alice = await open.encrypted(SHARED).enterRoom(key, { state: "Alice" });
    const bob = await direct.encrypted(SHARED).enterRoom(key);
    const name = requests[0].path.split("/").at(-1);
    const stranger = await direct.enterRoom(name, {
      state: (await direct.roomMembers(name)).get(alice.id),
    });
    await alice.send("once");
    const { data: copy } = (await heard(stranger, 3))[2];
    for (const data of [copy, "not base64!", { a: 1 }, null]) await stranger.send(data);
    await direct.sendToRoom(name, copy);
    await alice.send("last");
    const seen = (await heard(bob, 3)).map(({ state, data }) => state ?? data);
    assert.deepEqual([seen, bob.members.size], [["Alice", "once", "last"], 2]);
    for (const room of [alice, bob, stranger]) room.leave();
  },
);
