// What pages.rs has Chromium do. The arguments are a scenario's name, and then its own.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const MARKUP = `<img src=x onerror="document.title='run'"><b>bold</b>`;

/** @param {string} line */
const shell = (line) => execFileSync("sh", ["-c", line], { encoding: "utf8", stdio: "pipe" });

const browser = await chromium.launch({
  executablePath: shell("command -v chromium").trim(),
  // One made-up name leads to the nodes under test, and no name leads anywhere else.
  args: ["--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
const page = await browser.newPage({
  viewport: { width: 360, height: 740 },
});
page.setDefaultTimeout(50_000);

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => {
  if (/Content.Security.Policy|TrustedHTML/.test(message.text())) faults.push(message.text());
});

/**
 * Waits for an element to hold some text.
 * @param {string} selector
 * @param {string} hasText
 */
const shows = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/** @param {string} name */
const press = (name) => page.getByRole("button", { name, exact: true }).first().click();

async function assertNoMarkupAndFitsAPhone() {
  assert.equal(await page.locator('img[src="x"]').count(), 0);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
}

/**
 * @param {string} url
 * @param {string} down the id of the one member in three that is down
 */
async function dashboard(url, down) {
  await page.goto(url);
  await shows("#ring", "2/3");
  await page.locator(`#ring .down[data-id="${down}"]`).waitFor();
  await page.locator("#ring .leader[data-id]").waitFor();
  await shows("#concerns", `Member ${down.slice(0, 8)} is down.`);
  await shows("#canary", "Read back");
  await page.locator("#rate .line.answered").waitFor({ state: "attached" });
  await page.locator("#latency .line.p99").first().waitFor({ state: "attached" });

  // A node refuses such names, so they are slipped into its reply.
  await page.route("**/overview", async (route) => {
    const json = await (await route.fetch()).json();
    json.clients = [{ client: MARKUP, share: 0.25, refused: 7 }];
    json.census.members[0].public_url = json.not_ready = MARKUP;
    json.census.members.pop();
    json.replicas = 2;
    Object.assign(json.census.members[0], { up: true, short_of_room: true, row_kinds: 4 });
    Object.assign(json.census.members[1], { row_kinds: 5, not_retired: "might_lose_writes" });
    json.networks.memory = [{ client: MARKUP, neighbours: 255, share: 0.5 }];
    json.load.held_bytes = json.load.budget_bytes;
    await route.fulfill({ json });
  });
  for (const place of ["#clients", "#members", "#concerns"]) await shows(place, MARKUP);
  await shows("#clients", "7 refused25.0%");
  await shows("#networks", `${MARKUP} and 255 morememory50.0%`);
  await shows("#load", "Memory in use");
  await shows("#concerns", "--request-memory is nearly used up");
  for (const risk of ["A ring of two stops", "With --replicas 2"]) await shows("#concerns", risk);
  for (const hitch of ["short of room", "not retired: some writes", "on an older release"]) {
    await shows("#concerns", hitch);
  }
  await assertNoMarkupAndFitsAPhone();

  await page.route("**/overview", (route) => route.abort());
  await shows("#concerns", "These figures are not live");
  await page.unrouteAll({ behavior: "ignoreErrors" });
  await shows("#concerns", "is down");
}

/**
 * @param {string} url
 * @param {string} token
 */
async function holder(url, token) {
  assert.equal((await page.goto(url))?.status(), 401);
  await page.goto(`${url}/?access_token=${token}`);
  await press("Put");
  await shows("#values", "ahoy");
  assert.ok(!(await page.locator("main").innerText()).includes(token));

  await page.getByRole("link", { name: "Dashboard" }).click();
  await shows("#verdict", "Healthy");
  await shows("#ring", "1/1");
  await shows("#clients", "shown only on --admin-listen");
}

/**
 * @param {string} adminUrl
 * @param {string} otherUrl any other origin
 * @param {string} body a command that would block a key
 */
async function otherSite(adminUrl, otherUrl, body) {
  /** @type {(url: string, init: RequestInit) => Promise<number | string>} */
  const send = (url, init) =>
    page.evaluate(
      ({ url, init }) => fetch(url, init).then(({ status }) => status, () => "refused"),
      { url, init },
    );
  const command = { method: "POST", body, headers: { "keyquay-admin": "1" } };

  await page.goto(`${otherUrl}/healthz`);
  assert.equal(await send(`${adminUrl}/metrics`, {}), "refused");
  assert.equal(await send(`${adminUrl}/v1/admin/block`, command), "refused");
  // This one is sent, though its reply is hidden. pages.rs checks that it did nothing.
  assert.equal(await send(`${adminUrl}/v1/admin/block`, { ...command, mode: "no-cors" }), 0);

  await page.goto(`${adminUrl.replace("127.0.0.1", "rebound.test")}/healthz`);
  assert.equal(await send("/metrics", {}), 200);
  assert.equal(await send("/v1/admin/block", { ...command, referrerPolicy: "no-referrer" }), 403);
}

/** @type {Record<string, (...parameters: string[]) => Promise<void>>} */
const scenarios = { dashboard, holder, otherSite };
try {
  await scenarios[process.argv[2]](...process.argv.slice(3));
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}
