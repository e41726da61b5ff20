// The front page in Chromium, at a phone's width, as a new visitor uses it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { launch, site } from "../../../client-js/test/harness/browser.js";
import { Keyquay, PATIENCE } from "../../../client-js/test/harness/client.js";
import {
  SHIELDED,
  background,
  keyquay,
  scratch,
  shipped,
  startNode,
} from "../../../client-js/test/harness/nodes.js";
import { eventually, values } from "../../../client-js/test/portable/checks.js";

const MARKUP = `<img src=x onerror="document.title='run'"><b>bold</b>`;

const flags = ["--max-ttl", "150m", "--rate-limit", "off", "--admin-listen", "127.0.0.1:0"];
const node = await startNode(flags);
const quay = new Keyquay(node.url);
const browser = await launch();
after(() => browser.close());

const shell = (line, env) =>
  execFileSync("sh", ["-c", line], {
    encoding: "utf8",
    stdio: "pipe",
    env: { ...SHIELDED, ...env },
  });

/** A visitor with a browser of their own. Whatever they do, the page must stay whole. */
async function visit(t, url = node.url) {
  const permissions = ["clipboard-read", "clipboard-write"];
  const page = await (
    await browser.newContext({ viewport: { width: 360, height: 740 }, permissions })
  ).newPage();
  page.setDefaultTimeout(50_000);
  const faults = [];
  page.on("pageerror", ({ message }) => faults.push(message));
  page.on(
    "console",
    (message) =>
      /Content.Security.Policy|TrustedHTML/.test(message.text()) && faults.push(message.text()),
  );
  t.after(async () => {
    if (page.isClosed()) return;
    const width = await page.evaluate(() => document.documentElement.scrollWidth);
    assert.deepEqual([faults, width, await page.locator('img[src="x"]').count()], [[], 360, 0]);
    await page.context().close();
  });
  await page.goto(url);
  return Object.assign(page, {
    shows: (selector, hasText) => page.locator(selector, { hasText }).first().waitFor(),
    button: (name) => page.getByRole("button", { name, exact: true }).first(),
    commands: () => page.locator(".command code").allTextContents(),
  });
}

test("two visitors meet by the link, one of them over plain HTTP", PATIENCE, async (t) => {
  const first = await visit(t);
  await first.shows("#presence", "Only you");
  await first.button("Copy the link").click();
  const link = await first.evaluate(() => navigator.clipboard.readText());
  const second = await visit(t, link.replace("127.0.0.1", "plain.test"));
  for (const page of [first, second]) await page.shows("#presence", "2 here");

  await second.getByLabel("Message").fill(MARKUP);
  await second.keyboard.press("Enter");
  await first.shows(".said", MARKUP);
  const stranger = await quay.enterRoom(link.split("=")[1], { state: { name: MARKUP } });
  await stranger.send({ long: "x".repeat(9000) });
  await first.shows("#members", "<img src=x");
  await first.shows(".said", "x…");
  stranger.leave();
  await second.close();
  await first.shows("#presence", "Only you");
});

test(
  "the JavaScript and curl beside the room join it, and tabs work by keyboard",
  PATIENCE,
  async (t) => {
    const page = await visit(t);
    await page.shows("#presence", "Only you");
    const elsewhere = await browser.newPage();
    await elsewhere.goto(await site(scratch()));
    await elsewhere.addScriptTag({ type: "module", content: await page.textContent("#example") });
    await page.shows(".said", "Ahoy from JavaScript");
    await elsewhere.close();

    await page.getByRole("tab", { name: "JavaScript" }).press("ArrowLeft");
    await page.shows('[role="tab"][aria-selected="true"]:focus', "curl");
    const script = (await page.textContent("#example")).replace("curl -N", "exec curl -N");
    const terminal = background("sh", ["-c", script]);
    await page.shows(".said", "Ahoy from curl");
    await page.shows("#members", "curl");
    await terminal.kill();
  },
);

test(
  "the form puts, gets and removes by keyboard, and tells lifetimes exactly",
  PATIENCE,
  async (t) => {
    const page = await visit(t);
    for (const limit of ["6 KiB", "2 hours 30 minutes", "64 MiB"])
      await page.shows("#limits", limit);
    await page.fill("#key", "..");
    await page.fill("#ttl", "119m");
    await page.fill("#value", MARKUP);
    await page.keyboard.press("Enter");
    await page.shows("#outcome", "Stored for 1 hour 59 minutes. The key holds 1 value.");
    await page.shows("#values", MARKUP);
    await page.fill("#ttl", "5");
    await page.keyboard.press("Enter");
    await page.shows("#outcome", /Stored for 1 hour 58 minutes \d+ seconds?\./);

    await quay.put("..", "x".repeat(300), { secret: "not the visitor's" });
    await page.press("#key", "Enter");
    await page.shows("#outcome", /^The key holds 2 values/);
    await page.locator("#values button").first().press("Enter");
    await page.shows("#outcome", "Nothing was removed");
    await page.button("Remove").press("Enter");
    await page.shows("#outcome", "Removed. The key holds 1 value.");

    assert.equal(await page.getByRole("link", { name: "Dashboard" }).count(), 0);
    const admin = `http://${await node.address("for the operator")}`;
    await keyquay(["admin", "block", "abuse"], { KEYQUAY_ADMIN: admin });
    await page.fill("#key", "abuse");
    await page.keyboard.press("Enter");
    await page.shows("#outcome.failed", "blocked this key");
    assert.equal(await page.locator("#values li").count(), 0);
  },
);

test("the commands do what is typed in the form, whatever that is", PATIENCE, async (t) => {
  const page = await visit(t);
  const value = `it's $(exit 1) "quoted"\n\\ é`;
  for (const key of ["a/../b ?#%'é{x}", "."]) {
    await page.fill("#key", key);
    await page.fill("#value", value);
    await page.fill("#secret", "don't `tell`");
    const [put, get, , remove] = await page.commands();
    shell(put);
    assert.deepEqual(values((await quay.get(key)).entries), [value]);
    assert.equal(JSON.parse(shell(get)).values[0].value, value);
    assert.equal(JSON.parse(shell(remove)).removed, true);
  }
});

test(
  "the key survives a reload and is shared by the address, but its secret is not",
  PATIENCE,
  async (t) => {
    const page = await visit(t);
    await page.fill("#key", "a&b=c é");
    await page.button("Put").click();
    await page.shows("#values", "ahoy");
    const other = await visit(t, page.url());
    await other.shows("#values", "ahoy");
    assert.notEqual(await other.inputValue("#secret"), await page.inputValue("#secret"));
    await page.reload();
    await page.button("Remove ahoy").click();
    await page.shows("#outcome", "Removed. The key holds 0 values.");
  },
);

test("the Rust beside the room is what a test of the Rust client runs", PATIENCE, async (t) => {
  const page = await visit(t, `${node.url}/#room=lobby`);
  await page.getByRole("tab", { name: "Rust" }).click();
  const shown = (await page.textContent("#example")).replace(`"${node.url}"`, "gateway");
  const body = shown.slice(shown.indexOf("let client")).replace(/^(?=.)/gm, "    ");
  assert.ok(readFileSync(shipped("server/tests/it/client/front_page.rs"), "utf8").includes(body));
});

test("a link cannot put its own words into the code", PATIENCE, async (t) => {
  const page = await visit(t, `${node.url}/#room=${encodeURIComponent('");steal("')}`);
  await page.shows("#example", "enterRoom");
  assert.ok(!(await page.textContent("#example")).includes("steal"));
});

test("a key is read to its end", PATIENCE, async (t) => {
  await Promise.all(Array.from({ length: 130 }, (_, index) => quay.put("crowded", `${index}`)));
  const page = await visit(t, `${node.url}/#key=crowded`);
  await page.shows("#outcome", "more than 100 values");
  await page.button("Show more").press("Enter");
  await page.shows("#outcome", "The key holds 130 values.");
  assert.equal(new Set(await page.locator("#values code").allTextContents()).size, 130);
  assert.equal(await page.button("Show more").count(), 0);
});

test("a put whose reply is lost is not called a failure", PATIENCE, async (t) => {
  const page = await visit(t, "about:blank");
  await page.routeWebSocket("**/socket", (socket) => socket.close());
  await page.route("**/v1/keys/*", async (route) =>
    route.abort(await route.fetch().then(() => "failed")),
  );
  await page.goto(node.url);
  await page.fill("#key", "lost");
  await page.button("Put").click();
  await page.shows("#outcome.doubt", "may or may not have been done");
  await eventually("it is stored", async () => (await quay.get("lost")).entries.length === 1);
});

test(
  "with a token, the page says to set it, and neither shows nor shares it",
  PATIENCE,
  async (t) => {
    const [file, token] = [join(scratch(), "tokens"), "aGVsbG8+d29ybGQ/0123456789abcdef"];
    writeFileSync(file, `alice ${token}\n`);
    const { url } = await startNode(["--require-token", "--tokens-file", file]);
    const page = await visit(t, `${url}/?access_token=${token}`);
    await page.shows("#presence", "Only you");
    const [set, put] = await page.commands();
    assert.equal(JSON.parse(shell(`${set.replace("YOUR_TOKEN", token)}\n${put}`)).ttl, 600);
    assert.ok(!(await page.innerText("main")).includes("aGVsbG8"));
    await page.getByRole("link", { name: "Open a second tab" }).click();
    await page.shows("#presence", "2 here");
  },
);
