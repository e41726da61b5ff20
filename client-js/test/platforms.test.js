// The whole API against a ring: under Node, and in Chromium from another origin.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { launch, site } from "./harness/browser.js";
import * as client from "./harness/client.js";
import { shipped, startRing } from "./harness/nodes.js";
import { runAll } from "./portable/index.js";

const urls = (await startRing(3, ["--rate-limit", "off"])).map(({ url }) => url);

async function report(t, outcomes) {
  for (const [name, failure] of outcomes)
    await t.test(name, () => failure && Promise.reject(failure));
}

async function pageOn(t, host) {
  const browser = await launch();
  t.after(() => browser.close());
  const page = await browser.newPage();
  await page.goto((await site(shipped("client-js/test/portable"))).replace("127.0.0.1", host));
  return page;
}

test("a gateway serves the built module, in at most 20 KB compressed", async () => {
  const built = readFileSync(shipped("server/src/pages/keyquay.js"), "utf8");
  const accepted = { "br, GZIP;q=0.5": true, "gzip; q=0": false, identity: false };
  for (const [codings, isCompressed] of Object.entries(accepted)) {
    const reply = await fetch(`${urls[0]}/keyquay.js`, { headers: { "Accept-Encoding": codings } });
    assert.ok((await reply.text()) === built);
    assert.equal(Number(reply.headers.get("Content-Length")) <= 20_000, isCompressed);
  }
});

client.onBothTransports("under Node", async (t) => report(t, await runAll({ ...client }, urls)));

test("in Chromium", client.PATIENCE, async (t) => {
  const page = await pageOn(t, "127.0.0.1");
  const outcomes = await page.evaluate(async (urls) => {
    const { runAll } = await import("/index.js");
    return runAll(await import(`${urls[2]}/keyquay.js`), urls);
  }, urls);
  await report(t, outcomes);
});

test(
  "a page without WebCrypto has keys and rooms, and is told what it lacks",
  client.PATIENCE,
  async (t) => {
    const page = await pageOn(t, "plain.test");
    const seen = await page.evaluate(async (url) => {
      const quay = new (await import(`${url}/keyquay.js`)).Keyquay(url);
      await quay.put("game/../bob é", "here");
      const room = await quay.enterRoom("game/lobby");
      const refusal = await quay.putImmutable("terms").catch(({ code }) => code);
      return [
        isSecureContext,
        (await quay.get("game/../bob é")).entries[0].value,
        room.members.size,
        refusal,
      ];
    }, urls[0]);
    assert.deepEqual(seen, [false, "here", 1, "insecure_context"]);
  },
);
