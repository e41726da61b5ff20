// Gateways that are down, busy, silent or not gateways at all, and how a client is set up.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { inspect } from "node:util";
import { Keyquay, PATIENCE, onBothTransports } from "./harness/client.js";
import { scratch, startNode } from "./harness/nodes.js";
import { impostor, problem } from "./harness/proxies.js";
import { fails, told, values } from "./portable/checks.js";

const node = await startNode();
const direct = new Keyquay(node.url);

/** An impostor that gives each of `answers` in turn, and the last from then on. */
async function scripted(t, ...answers) {
  const times = [];
  const url = await impostor(t, (request) => {
    times.push(performance.now());
    return (answers[times.length - 1] ?? answers.at(-1))(request);
  });
  return { url, times };
}

const honest = ({ forward }) => forward(node);
const losesTheReply = ({ forward }) => forward(node).then(() => null);

test(
  "a call passes over whatever cannot serve it, and the next starts where it succeeded",
  PATIENCE,
  async (t) => {
    const bad = await Promise.all([
      scripted(t, () => problem(503, "unavailable", { "Retry-After": "60" })),
      scripted(t, () => new Response("<h1>Log in to the Wi-Fi</h1>")),
      scripted(t, () => Response.json({})),
      scripted(t, ({ path }) => Response.redirect(node.url + path, 302)),
      scripted(t, () => new Response("x".repeat(5 << 20))),
      scripted(t, () => new Promise(() => {})),
      scripted(t, () => null),
    ]);
    const quay = new Keyquay([...bad.map(({ url }) => url), node.url], { timeout: 2, retries: 0 });
    await quay.put("failover", "red");
    assert.deepEqual(values((await quay.get("failover")).entries), ["red"]);
    assert.deepEqual(
      bad.map(({ times }) => times.length),
      [1, 1, 1, 1, 1, 1, 1],
    );
  },
);

test("Retry-After is obeyed, and not dodged at another gateway", PATIENCE, async (t) => {
  const busy = await scripted(
    t,
    () => problem(429, "rate_limited", { "Retry-After": "1" }),
    honest,
  );
  const other = await scripted(t, honest);
  await new Keyquay([busy.url, other.url]).put("busy", "red");
  assert.ok(busy.times[1] - busy.times[0] >= 1000);
  assert.equal(other.times.length, 0);
});

test("a wait longer than the time-out is left to the caller", PATIENCE, async (t) => {
  const later = new Date(Date.now() + 600_000).toUTCString();
  const proxy = await scripted(
    t,
    () => new Response("", { status: 429, headers: { "Retry-After": later } }),
  );
  const error = await fails(new Keyquay(proxy.url).get("busy"), "rate_limited");
  assert.ok(error.retryAfter > 500 && error.transient && proxy.times.length === 1);
});

test("retries are counted, and a refusal that would not change has none", PATIENCE, async (t) => {
  const down = await scripted(t, () => problem(503, "unavailable"));
  const error = await fails(new Keyquay(down.url, { retries: 2 }).put("k", "v"), "unavailable");
  const closed = await scripted(t, () => problem(451, "blocked"));
  await fails(new Keyquay([closed.url, down.url]).put("k", "v"), "blocked");
  assert.deepEqual([error.mayHaveWritten, down.times.length, closed.times.length], [false, 3, 1]);
});

test("a write whose reply was lost is never reported as not stored", PATIENCE, async (t) => {
  for (const then of [() => problem(503, "unavailable"), () => problem(451, "blocked")]) {
    const { url } = await scripted(t, losesTheReply, then);
    const error = await new Keyquay(url, { retries: 1 })
      .put("lost", "red", { secret: "s" })
      .catch((error) => error);
    assert.equal(error.mayHaveWritten, true);
  }
  const proxy = await scripted(t, () => new Response("", { status: 503 }));
  await fails(new Keyquay(proxy.url, { retries: 0 }).put("lost", "blue"), "outcome_unknown");

  const flaky = await scripted(t, losesTheReply, honest);
  const { removed, resent } = await new Keyquay(flaky.url).remove("lost", "red", { secret: "s" });
  assert.deepEqual([removed, resent, (await direct.get("lost")).entries], [false, true, []]);
});

test("nothing was written if nothing could be reached", PATIENCE, async () => {
  const stopped = await startNode();
  await stopped.kill();
  const quay = new Keyquay(stopped.url, { retries: 0 });
  assert.equal((await fails(quay.put("k", "v"), "unreachable")).mayHaveWritten, false);
  await fails(quay.watch("k").next(), "unreachable");
});

test("where a proxy lets no socket through, watches go over HTTP", PATIENCE, async (t) => {
  const watch = new Keyquay(await impostor(t, honest)).watch("no socket");
  assert.deepEqual(await told(watch, 1), ["ready"]);
  await direct.put("no socket", "red");
  assert.deepEqual(await told(watch, 1), ["put red"]);
  await watch.return();
});

onBothTransports("a token admits its holder, and is in no error", async () => {
  const [file, token] = [join(scratch(), "tokens"), "aGVsbG8+d29ybGQ/0123456789abcdef"];
  writeFileSync(file, `alice ${token}\n`);
  const { url, kill } = await startNode(["--require-token", "--tokens-file", file]);
  const quay = new Keyquay(url, { token: `\ufeff${token}\r\n`, retries: 0 });
  await quay.put("k", "v");
  assert.deepEqual(values((await quay.get("k", { wait: 60 })).entries), ["v"]);
  await fails(new Keyquay(url, { token: "wrong" }).watch("k").next(), "unauthorized");
  await kill();
  const error = await quay.get("k", { wait: 60 }).catch((error) => error);
  assert.ok(error.transient && !inspect([quay, error], { depth: 9 }).includes("aGVsbG8"));
});

test(
  "iceServers names the gateway's STUN service, with a socket open or not",
  PATIENCE,
  async () => {
    const quay = new Keyquay((await startNode(["--stun-listen", "127.0.0.1:0"])).url);
    const servers = await quay.iceServers();
    assert.match(servers[0].urls, /^stun:127\.0\.0\.1:[1-9]\d*$/);
    const room = await quay.enterRoom("lobby");
    assert.deepEqual(await quay.iceServers(), servers);
    room.leave();
  },
);

test("a gateway may be written as people type it, but not with a secret in it", async () => {
  const { host } = new URL(node.url);
  for (const url of [host, ` HTTP://${host}/\r\n`, new URL(node.url)]) {
    assert.equal(await new Keyquay(url).whoami(), "127.0.0.1");
  }
  const isDiscreet = (error) =>
    error.code === "invalid_request" && !inspect(error).includes("hunter2");
  for (const url of [
    "http://me:hunter2@host",
    "http://host?t=hunter2",
    "ftp://hunter2",
    "http://[hunter2",
    "host:5851",
    [],
    undefined,
  ]) {
    assert.throws(() => new Keyquay(url), isDiscreet);
  }
  assert.throws(() => new Keyquay(host, { token: "hunter2\nx" }), isDiscreet);
  assert.throws(() => direct.encrypted("hunter2"), isDiscreet);
});
