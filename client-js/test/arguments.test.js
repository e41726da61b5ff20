// Arguments as a program without types may pass them, such as in the Rust client's order.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Keyquay, PATIENCE, SigningKey } from "./harness/client.js";
import { startNode } from "./harness/nodes.js";
import { heard } from "./portable/checks.js";

const { url } = await startNode();
const quay = new Keyquay(url);
const signer = await SigningKey.generate();
const group = quay.group(signer.publicKey, "fleet");
const grant = await group.grant(signer, signer.publicKey, { ttl: 600 });
const UNNAMED = { code: "invalid_request", message: /options must be named/ };

test("a value in the place of the options is refused", PATIENCE, async () => {
  assert.throws(() => new Keyquay(url, "a token"), UNNAMED);
  const calls = [
    () => quay.put("key", "red", 60),
    () => quay.keepAlive("key", "red", 60),
    () => quay.get("key", 30),
    () => quay.putImmutable("red", "10m"),
    () => quay.putSigned(signer, "key", "red", 60),
    () => quay.claim("key", "host-7"),
    () => quay.holder("key", 30),
    () => quay.enterRoom("key", "Ada"),
    () => quay.namespace("cache").join("10.0.0.7:6379", 60),
    () => quay.namespace("cache").lookup("key", 3),
    () => group.put(signer, grant, "red", 60),
  ];
  for (const call of calls) await assert.rejects(call(), UNNAMED, String(call));
});

test("a message meant for some members does not go to all", PATIENCE, async (t) => {
  const [ada, view] = [await quay.enterRoom("lobby"), await quay.watchRoom("lobby")];
  t.after(() => [ada, view].forEach((room) => room.close()));
  for (const to of [ada.id, [ada.id]]) {
    await assert.rejects(ada.send("private", to), UNNAMED);
    await assert.rejects(quay.sendToRoom("lobby", "private", to), UNNAMED);
  }
  await ada.send("public");
  assert.equal((await heard(view, 2))[1].data, "public");
});

test("a grant that is still text is refused as such", PATIENCE, async () => {
  await assert.rejects(group.put(signer, JSON.stringify(grant), "red"), /parse its JSON/);
});
