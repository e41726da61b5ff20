// Runs the real peerjs and y-webrtc packages in Chromium, and kills a node under them. The argument is
// JSON: the URLs `proxy` and `stun`; and `nodes`, each with its `pid` and the `admin` URL of its metrics.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {{ pid: number, admin: string }} Node */
/** @type {{ proxy: string, stun: string, nodes: Node[] }} */
const { proxy, stun, nodes } = JSON.parse(process.argv[2]);

const entryPoints = [fileURLToPath(new URL("page.js", import.meta.url))];
const [script] = buildSync({ entryPoints, bundle: true, write: false, format: "esm" }).outputFiles;
// The network is this test's own, so every port is free.
const site = createServer((request, reply) => {
  const isScript = request.url === "/page.js";
  reply.setHeader("Content-Type", isScript ? "text/javascript" : "text/html");
  reply.end(isScript ? script.text : '<script type="module" src="/page.js"></script>');
}).listen(8000, "127.0.0.1");

const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--allow-loopback-in-peer-connection", "--use-fake-device-for-media-stream"],
});

/** Each page has a profile of its own, so none can reach another by a broadcast channel. */
async function open() {
  const page = await browser.newPage({ permissions: ["microphone", "camera"] });
  await page.goto(`http://127.0.0.1:8000/?${new URLSearchParams({ proxy, stun })}`);
  return page;
}

/**
 * Calls a function of page.js.
 * @type {(page: Page, name: string, ...rest: unknown[]) => Promise<unknown>}
 */
const ask = (page, name, ...rest) =>
  page.evaluate(([name, rest]) => Reflect.get(globalThis, "app")[name](...rest), /** @type {const} */ ([name, rest]));

/** @type {(node: Node, protocol: string) => Promise<number>} */
async function socketsOpened({ admin }, protocol) {
  const metrics = await (await fetch(`${admin}/metrics`)).text();
  return Number(metrics.match(`requests_total{protocol="${protocol}",operation="socket",outcome="ok"} (\\d+)`)?.[1] ?? 0);
}

/**
 * Has `connect` open a socket until nginx gives it to a node that is not `taken`, and gives that node.
 * @type {(protocol: string, taken: Node[], connect: () => Promise<unknown>) => Promise<Node>}
 */
async function atAnotherNode(protocol, taken, connect) {
  const count = () => Promise.all(nodes.map((node) => socketsOpened(node, protocol)));
  for (;;) {
    const before = await count();
    await connect();
    const after = await count();
    const node = nodes.find((_, index) => after[index] > before[index]);
    if (node && !taken.includes(node)) return node;
  }
}

const [alice, bob, carol] = await Promise.all([open(), open(), open()]);
console.log(`STUN: ${await ask(alice, "publicAddress")}`);

let bobsId = "";
const doomed = await atAnotherNode("peerjs", [], () => ask(alice, "startPeer", "alice"));
await atAnotherNode("peerjs", [doomed], async () => (bobsId = String(await ask(bob, "startPeer"))));
const absent = ask(bob, "echo", "nobody", "hello?");
console.log(`taken id: ${await ask(carol, "startPeer", "alice")}`);
console.log(`absent peer: ${await absent}`);
console.log(`data: ${await ask(alice, "echo", bobsId, "hello")}`);
console.log(`media: ${await ask(bob, "call", "alice")}`);

/** @type {Node[]} */
const taken = [];
for (const page of [alice, bob, carol]) taken.push(await atAnotherNode("y-webrtc", taken, () => ask(page, "join", "first")));
await Promise.all([alice, bob, carol].map((page, index) => ask(page, "write", "abc"[index])));
const texts = await Promise.all([alice, bob, carol].map((page) => ask(page, "read", 3)));
assert.equal(new Set(texts).size, 1);
console.log(`document: ${[...String(texts[0])].sort().join("")}`);

const reconnected = ask(alice, "reconnection");
await ask(alice, "read", 0);
process.kill(doomed.pid, "SIGKILL");
await reconnected;
// A frame that is sent to the dead node before it is missed may be lost, and PeerJS sends none again.
for (const { admin } of nodes.filter((node) => node !== doomed)) {
  while (!/^keyquay_members_up 2$/m.test(await (await fetch(`${admin}/metrics`)).text())) await setTimeout(20);
}
console.log(`data after the kill: ${await ask(bob, "echo", "alice", "again")}`);
console.log(`media after the kill: ${await ask(alice, "call", bobsId)}`);

// A newcomer must meet all three anew, whichever of them lost its socket.
const dave = await open();
await ask(dave, "join", "first");
await ask(dave, "meet", 3);
await ask(dave, "write", "d");
const later = await Promise.all([alice, bob, carol, dave].map((page) => ask(page, "read", 4)));
assert.equal(new Set(later).size, 1);
console.log(`document after the kill: ${[...String(later[0])].sort().join("")}`);

await browser.close();
site.close();
