// Opens docs/recipes/webrtc.html in pages at different gateways, and has them all talk.
// It runs in a network of its own, where the port that the recipe names is free.

import assert from "node:assert/strict";
import { launch, site } from "../../../../client-js/test/harness/browser.js";
import { shipped, startRing } from "../../../../client-js/test/harness/nodes.js";

const ring = await startRing(3, [], ["--listen", "127.0.0.1:5851"]);
const recipes = await site(shipped("docs/recipes"));
const browser = await launch("--allow-loopback-in-peer-connection");
// Only a page with this permission is told of interfaces that have no default route.
const context = await browser.newContext({ permissions: ["microphone"] });
context.setDefaultTimeout(100_000);

/** Opens a page that tries the gateways from the one given onwards. */
async function open(first, fragment = "") {
  const gateways = ring.map((_, index) => ["gateway", ring[(first + index) % ring.length].url]);
  const page = await context.newPage();
  await page.goto(`${recipes}/webrtc.html?${new URLSearchParams(gateways)}${fragment}`);
  return page;
}

async function meshed(pages) {
  for (const page of pages)
    await page.getByText(`Connected to ${pages.length - 1} other`).waitFor();
}

const pages = [await open(0)];
const { hash } = new URL(await pages[0].getByRole("link").evaluate(({ href }) => href));
while (pages.length < 8) pages.push(await open(pages.length, hash));
await meshed(pages);

await ring[1].kill();
pages.push(await open(1, hash));
await meshed(pages);

await pages.shift().goto("about:blank");
await meshed(pages);

// From here on they need no help.
for (const node of ring) await node.kill();
for (const [index, page] of pages.entries()) {
  await page.getByLabel("Message").fill(`<b>${index}</b>`);
  await page.keyboard.press("Enter");
}
for (const page of pages) {
  await page
    .getByRole("listitem")
    .nth(pages.length - 1)
    .waitFor();
  const lines = await page.getByRole("listitem").allTextContents();
  assert.deepEqual(
    lines.map((line) => line.split(": ")[1]).sort(),
    pages.map((_, index) => `<b>${index}</b>`),
  );
}
await browser.close();
