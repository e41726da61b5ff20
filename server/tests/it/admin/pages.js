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
  permissions: ["clipboard-read"],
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
 * Walks a ring of three through its troubles. SIGSTOP stands for a partition, and then for a hang.
 * @param {string} url
 * @param {string} id of the member that goes first
 * @param {string} machine its peer address
 * @param {string[]} pids of the page's own node, of the next to go, and of that member
 */
async function dashboard(url, id, machine, ...pids) {
  const [own, second, first] = pids.map(Number);
  await page.goto(url);
  await shows("#verdict", "Healthy");
  await shows("#totals", "After one more loss100%");
  await shows("#clients", "127.0.9.9");
  await shows("#canary", "Read back");
  await page.locator("#rate .line.answered").waitFor({ state: "attached" });

  const row = page.locator("#members tr", { hasText: machine });
  await row.getByRole("button").press("Enter");
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), id);
  await row.locator(".id").click();
  process.kill(first, "SIGSTOP");
  await row.locator(".state.down").waitFor();
  assert.equal(await page.evaluate(() => `${getSelection()}`), id.slice(0, 8));
  await page.locator(`#ring .down[data-id="${id}"]`).waitFor();
  await shows("#concerns", `Member ${id.slice(0, 8)} (${machine}) is down.`);
  await shows("#concerns", "100% of keys are served, but would not survive");
  await shows("#verdict", "Needs attention");
  await assertReadable("one-down");

  process.kill(second, "SIGSTOP");
  await shows("#concerns", "100% of keys cannot be read or written");
  await shows("#totals", "Keys served0%");
  await shows("#verdict", "In trouble");
  await assertReadable("two-down");

  for (const pid of [first, second]) process.kill(pid, "SIGCONT");
  await shows("#totals", "After one more loss100%");
  process.kill(own, "SIGSTOP");
  await page.locator("#concerns", { hasText: "not live" }).waitFor({ timeout: 15_000 });
  process.kill(own, "SIGCONT");

  // A node refuses such names, and a hand-off is soon over, so they are slipped into its reply.
  await page.route("**/overview", async (route) => {
    const json = await (await route.fetch()).json();
    json.usage.storage.users = [{ client: MARKUP, share: 0.25, refused: 7 }];
    json.status.concerns = [{ critical: false, text: MARKUP }];
    json.members = ["0", "1", "2"].map((digit) => ({ id: digit.padStart(40, "a"), up: true, address: MARKUP }));
    const [counted] = json.census.members;
    const shares = [0.01, 0.01, 1];
    json.census.members = shares.map((share, index) => ({ ...counted, ...json.members[index], share, zone: MARKUP }));
    json.census.vital_zones = [MARKUP];
    json.census.handoff = { done: 0.4, seconds_left: 200 };
    await route.fulfill({ json });
  });
  for (const place of ["#clients", "#members", "#zones", "#concerns"]) await shows(place, MARKUP);
  await shows("#zones", "keys are cut off");
  await shows("#handoff-card", "about 3 minutes left");
  await shows("#handoff", "40.0%");
  const arcs = await page.locator("#ring .range").evaluateAll((all) => all.map((it) => /** @type {SVGPathElement} */ (it).getTotalLength()));
  assert.ok(arcs[2] > 50 * arcs[0], `the arcs do not follow the shares: ${arcs}`);
  await shows("#clients", "7 refused25.0%");
  const [a, b] = await Promise.all([0, 1].map((index) => page.locator("#ring .node").nth(index).boundingBox()));
  assert.ok(a && b && Math.hypot(a.x - b.x, a.y - b.y) > 0.9 * a.width, "small members hide each other");
  await assertReadable("small-members");
  await page.unrouteAll({ behavior: "ignoreErrors" });
}

/**
 * Checks the layout, and each label's contrast in both colour schemes.
 * @param {string} name of the screenshot, which is taken if SCREENSHOTS names a directory
 */
async function assertReadable(name) {
  await assertNoMarkupAndFitsAPhone();
  for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
    await page.emulateMedia({ colorScheme });
    const contrasts = await page.locator("#verdict, .state").evaluateAll((labels) => {
      const canvas = /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(1, 1).getContext("2d"));
      /** @param {string[]} layers */
      const luminance = (...layers) => {
        for (canvas.fillStyle of layers) canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((it) => ((it / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
      };
      return labels.map((label) => {
        const { color, backgroundColor } = getComputedStyle(label);
        const behind = getComputedStyle(label.closest(".card") ?? document.body).backgroundColor;
        const ratio = luminance(color) / luminance(behind, backgroundColor);
        return Math.max(ratio, 1 / ratio);
      });
    });
    assert.ok(Math.min(...contrasts) >= 4.5, `${colorScheme}: ${contrasts}`);
  }
  const directory = process.env.SCREENSHOTS;
  if (directory) await page.screenshot({ path: `${directory}/${name}.png`, fullPage: true });
}

/**
 * @param {string} url
 * @param {string} token
 */
async function holder(url, token) {
  assert.equal((await page.goto(url))?.status(), 401);
  assert.equal(await page.getByRole("alert").count(), 0);
  await page.getByLabel("Token").fill("a guess");
  await press("Open");
  await shows("[role=alert]", "not one that this service knows");
  await assertReadable("token");
  await page.getByLabel("Token").fill(token);
  await press("Open");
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
