// What this client signs or encrypts the Rust one reads, and the other way round.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Keyquay, PATIENCE, SigningKey } from "./harness/client.js";
import { BINARY, background, keyquay, scratch, shipped, startNode } from "./harness/nodes.js";
import { eventually, fails, heard, values } from "./portable/checks.js";

const vectors = JSON.parse(readFileSync(shipped("docs/encryption-vectors.json"), "utf8"));
const node = await startNode();
const open = new Keyquay(node.url);

/** The key of the manual's test vectors. */
const seed = Buffer.from(Array.from({ length: 32 }, (_, index) => index));
const der = Buffer.concat([Buffer.from("302e020100300506032b657004220420", "hex"), seed]);
const pem = `-----BEGIN PRIVATE KEY-----\r\n${der.toString("base64")}\r\n-----END PRIVATE KEY-----`;
const signer = await SigningKey.fromPem(`\ufeff${pem}`);

test("each vector of the encryption is what this client writes, or reads", PATIENCE, async () => {
  const quay = open.encrypted(vectors.same_secret);
  const base64 = ({ bytes }) => Buffer.from(bytes).toString("base64");
  const checks = {
    async value({ key, name, owner, plain }) {
      await quay.put(key, plain, owner ? { secret: vectors.value_secret } : {});
      return base64((await open.get(name, { order: "newest" })).entries[0]);
    },
    immutable: async ({ plain }) =>
      base64(await open.getImmutable((await quay.putImmutable(plain)).hash)),
    async signed({ key, name, owner, plain }) {
      await quay.putSigned(signer, key, plain);
      return base64(await open.getSigned(owner, name));
    },
    async group({ key, name, owner, plain }) {
      const group = quay.group(owner, key);
      await group.put(signer, await group.grant(signer, owner, { ttl: 60 }), plain);
      return base64((await open.group(owner, name).get()).entries[0]);
    },
    async claim({ key, name, plain }) {
      const claim = await quay.claim(key, { value: plain });
      return base64(await open.holder(name).finally(() => claim.release()));
    },
    // These have random nonces, so they can only be read.
    async state({ key, name, owner, plain, sealed }) {
      const room = await open.enterRoom(name, { secret: vectors.member_secret, state: sealed });
      assert.deepEqual((await quay.roomMembers(key)).get(owner), JSON.parse(plain));
      room.leave();
      return sealed;
    },
    async message({ key, name, owner, plain, sealed }) {
      const view = await quay.watchRoom(key);
      const room = await open.enterRoom(name, { secret: vectors.member_secret });
      await (owner ? room.send(sealed) : open.sendToRoom(name, sealed));
      for await (const { type, data } of view) {
        if (type !== "message") continue;
        assert.deepEqual(data, JSON.parse(plain));
        view.close();
      }
      room.leave();
      return sealed;
    },
  };
  for (const vector of vectors.cases)
    assert.equal(await checks[vector.kind](vector), vector.sealed);
});

for (const secret of [undefined, vectors.secret]) {
  const quay = secret ? open.encrypted(secret) : open;
  const env = { KEYQUAY_GATEWAY: node.url, KEYQUAY_ENCRYPT_WITH: secret };
  const rust = (...words) => keyquay(words, env);
  const how = secret ? "encrypted" : "in the clear";

  test(`each client reads and removes the other's values, ${how}`, PATIENCE, async () => {
    await quay.put("a/../b", "from JavaScript", { secret: "one" });
    await rust("put", "a/../b", "from Rust é", "--secret", "two");
    assert.equal(await rust("get", "a/../b"), "from JavaScript\nfrom Rust é");
    assert.deepEqual(values((await quay.get("a/../b")).entries), [
      "from JavaScript",
      "from Rust é",
    ]);
    assert.equal((await quay.remove("a/../b", "from Rust é", { secret: "two" })).removed, true);
    assert.equal(await rust("remove", "a/../b", "from JavaScript", "--secret", "one"), "removed");
  });

  test(`each client reads the other's records and key files, ${how}`, PATIENCE, async () => {
    assert.equal(await rust("get-immutable", (await quay.putImmutable("one")).hash), "one");
    assert.equal((await quay.getImmutable(await rust("put-immutable", "two"))).value, "two");

    const [theirs, ours] = [join(scratch(), "rust.pem"), join(scratch(), "js.pem")];
    const publicKey = await rust("keygen", theirs);
    await quay.putSigned(
      await SigningKey.fromPem(readFileSync(theirs, "utf8")),
      "home",
      "from JavaScript",
    );
    assert.equal(await rust("get", "home", "--from", publicKey), "from JavaScript");
    const made = await SigningKey.generate();
    writeFileSync(ours, await made.toPem());
    await rust("put", "home", "from Rust", "--sign", ours);
    assert.equal((await quay.getSigned(made.publicKey, "home")).value, "from Rust");
  });

  test(
    `each client takes the other's grants, and reads its entries, ${how}`,
    PATIENCE,
    async () => {
      const [ownerFile, writerFile, grantFile] = ["owner", "writer", "grant"].map((name) =>
        join(scratch(), name),
      );
      writeFileSync(ownerFile, pem);
      const [theirs, ours] = [await rust("keygen", writerFile), await SigningKey.generate()];
      const group = quay.group(signer.publicKey, "crew");
      writeFileSync(grantFile, JSON.stringify(await group.grant(signer, theirs, { ttl: 600 })));
      await rust("put-in-group", "crew", "from Rust", "--sign", writerFile, "--grant", grantFile);
      const grant = JSON.parse(await rust("grant", "crew", ours.publicKey, "--sign", ownerFile));
      await group.put(ours, grant, "from JavaScript");
      await fails(quay.group(signer.publicKey, "other").put(ours, grant, "v"), "invalid_request");

      const lines = [`${theirs} from Rust`, `${ours.publicKey} from JavaScript`].sort();
      assert.equal(await rust("list-group", "crew", "--from", signer.publicKey), lines.join("\n"));
      assert.deepEqual(
        (await group.get()).entries.map(({ writer, value }) => `${writer} ${value}`),
        lines,
      );
    },
  );

  test(`each client reads the other's claims, ${how}`, PATIENCE, async () => {
    const claim = await quay.claim("ours", { value: "from JavaScript" });
    assert.equal(await rust("holder", "ours"), "from JavaScript");
    await claim.release();
    const holder = background(BINARY, ["claim", "theirs", "from Rust"], env);
    assert.equal((await quay.holder("theirs", { wait: 60 })).value, "from Rust");
    await holder.kill();
  });

  test(`the two clients meet in a room, ${how}`, PATIENCE, async () => {
    const room = await quay.enterRoom("parlour", { state: "JavaScript" });
    const other = background(BINARY, ["room", "parlour", "--state", "Rust é"], env);
    other.input.write("from Rust\n");
    const [{ id, state }, message] = await heard(room, 2);
    assert.deepEqual(
      [state, message],
      ["Rust é", { type: "message", from: id, data: "from Rust" }],
    );
    await room.setState({ away: true });
    await room.send("from JavaScript", { to: id });
    const short = room.id.slice(0, 12);
    const told = () => other.lines.filter((line) => line.includes(short));
    await eventually("Rust has heard", () => told().length === 3);
    assert.deepEqual(told(), [
      `enter ${short} JavaScript`,
      `state ${short} {"away":true}`,
      `message ${short} from JavaScript`,
    ]);
    room.leave();
    await other.kill();
  });
}
