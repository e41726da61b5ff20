// What lasts (watches, rooms, leases and claims) when connections break and machines sleep.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { Keyquay, PATIENCE, onBothTransports, randomSecret } from "./harness/client.js";
import { background, shipped, startNode, startRing } from "./harness/nodes.js";
import { cable, impostor, problem } from "./harness/proxies.js";
import { eventually, fails, heard, told, values } from "./portable/checks.js";

const node = await startNode(["--rate-limit", "off"]);
const direct = new Keyquay(node.url);

/** As after a suspend: the wall clock has moved on, and timers know nothing of it. */
function wakeAfter(t, seconds) {
  const { now } = Date;
  t.mock.method(Date, "now", () => now() + 1000 * seconds);
}

onBothTransports("a watch that reconnects reports only what differs", async (t) => {
  const [path, key, errors] = [await cable(t, node), randomSecret(), []];
  for (const value of ["stays", "goes"]) await direct.put(key, value, { secret: "s" });
  const watch = new Keyquay(path.url, { retries: 0 }).watch(key, {
    onError: (error) => errors.push(error),
  });
  assert.deepEqual(await told(watch, 3), ["put stays", "put goes", "ready"]);
  path.cut();
  const later = told(watch, 2);
  await direct.remove(key, "goes", { secret: "s" });
  await direct.put(key, "comes");
  await eventually("it has tried in vain", () => errors.length > 1);
  path.mend();
  assert.deepEqual(await later, ["put comes", "remove goes"]);
  await watch.return();
});

onBothTransports(
  "a namespace's watch that reconnects reports joins, and then leaves",
  async (t) => {
    const [path, name] = [await cable(t, node), randomSecret()];
    const join = (address) => direct.namespace(name).join(address);
    const [stays, goes] = [await join("stays"), await join("goes")];
    const watch = new Keyquay(path.url).namespace(name).watch();
    const next = async () => {
      const { type, member } = (await watch.next()).value;
      return member ? `${type} ${member.address}` : type;
    };
    assert.deepEqual([await next(), await next()].sort(), ["join goes", "join stays"]);
    assert.equal(await next(), "ready");
    path.cut();
    await goes.release();
    const comes = await join("comes");
    path.mend();
    assert.deepEqual([await next(), await next()], ["join comes", "leave goes"]);
    await Promise.all([watch.return(), stays.release(), comes.release()]);
  },
);

test("a follower says when it has failed for good", PATIENCE, async (t) => {
  const error = { status: 413, code: "too_large", detail: "too many ids" };
  const events = `event: ready\ndata: {}\n\nevent: error\ndata: ${JSON.stringify(error)}\n\n`;
  const headers = { "Content-Type": "text/event-stream" };
  const url = await impostor(t, () => new Response(events, { headers }));
  const follower = await new Keyquay(url).namespace("crowded").follow();
  await fails(follower.handovers("worker").next(), "too_large");
  assert.equal(follower.signal.reason.code, "too_large");
});

onBothTransports("on waking, a watch replaces its dead connection", async (t) => {
  const [path, key] = [await cable(t, node), randomSecret()];
  const watch = new Keyquay(path.url, { timeout: 3 }).watch(key);
  await told(watch, 1);
  path.freeze();
  const later = told(watch, 1);
  await direct.put(key, "meanwhile");
  wakeAfter(t, 3600);
  assert.deepEqual(await later, ["put meanwhile"]);
  await watch.return();
});

test("watches, waits and rooms share one socket", PATIENCE, async (t) => {
  const [path, key] = [await cable(t, node), randomSecret()];
  const quay = new Keyquay(path.url);
  const watches = Array.from({ length: 300 }, () => quay.watch(key));
  const waiting = quay.get(key, { wait: Infinity });
  const [room] = await Promise.all([
    quay.enterRoom(key),
    ...watches.map((watch) => told(watch, 1)),
  ]);
  await quay.put(key, "red");
  for (const watch of watches) assert.deepEqual(await told(watch, 1), ["put red"]);
  assert.deepEqual([values((await waiting).entries), path.sockets], [["red"], 1]);
  room.leave();
  await Promise.all(watches.map((watch) => watch.return()));
});

test("a program that has let go of everything exits", PATIENCE, async () => {
  const script = `
    const { Keyquay } = await import(${JSON.stringify(shipped("server/src/pages/keyquay.js"))});
    const quay = new Keyquay("${node.url}");
    const lease = await quay.keepAlive("exit", "here");
    for await (const event of quay.watch("exit")) break;
    (await quay.enterRoom("exit")).leave();
    await (await quay.claim("exit")).release();
    (await quay.namespace("exit").follow()).close();
    await lease.release();
    process.on("beforeExit", () => console.log("idle"));`;
  const { lines } = background("node", [
    "--experimental-websocket",
    "--input-type=module",
    "-e",
    script,
  ]);
  await eventually("it has nothing left to do", () => lines.includes("idle"));
});

test("on waking, a lease has lapsed and is renewed, and a claim is lost", PATIENCE, async (t) => {
  const key = randomSecret();
  const lease = await direct.keepAlive(key, "here", { ttl: 600 });
  const claim = await direct.claim(key, { ttl: 600 });
  wakeAfter(t, 601);
  assert.deepEqual([lease.live, claim.live], [false, false]);
  await eventually("both have noticed", () => lease.live && claim.signal.aborted);
  assert.deepEqual([claim.signal.reason.code, claim.live], ["claim_lost", false]);
  await Promise.all([lease.release(), claim.release()]);
});

test(
  "a claim is renewed though repeating timers never run, as in a hidden tab",
  PATIENCE,
  async (t) => {
    t.mock.method(globalThis, "setInterval", () => 0);
    const key = randomSecret();
    const claim = await direct.claim(key, { ttl: 3 });
    await fails(direct.claim(key, { wait: 4 }), "claimed");
    assert.equal(claim.live, true);
    await claim.release();
  },
);

test("a holder that is cut off hears of its loss before a rival wins", PATIENCE, async (t) => {
  const [path, key] = [await cable(t, node), randomSecret()];
  const claim = await new Keyquay(path.url).claim(key, { ttl: 2 });
  path.cut();
  const rival = direct.claim(key, { wait: Infinity });
  assert.equal(await Promise.race([once(claim.signal, "abort").then(() => "lost"), rival]), "lost");
  assert.ok((await rival).fence > claim.fence);
  await (await rival).release();
});

test("a claim or a join whose replies are all lost is given back", PATIENCE, async (t) => {
  const url = await impostor(t, async ({ path, forward }) => {
    const reply = await forward(node);
    return /release|leave/.test(path) ? reply : null;
  });
  const key = randomSecret();
  await fails(new Keyquay(url, { retries: 0 }).claim(key, { ttl: 600 }), "no_reply");
  await eventually("the key is free", async () => (await direct.holder(key)) === null);
  await fails(new Keyquay(url, { retries: 0 }).namespace(key).join("a", { ttl: 600 }), "no_reply");
  await eventually("it has left", async () => (await direct.namespace(key).lookup("")) === null);
});

onBothTransports(
  "a member comes back as itself, hears of a gap, and sends what waited",
  async (t) => {
    const [path, key] = [await cable(t, node), randomSecret()];
    const [stays, goes] = [await direct.enterRoom(key), await direct.enterRoom(key)];
    const room = await new Keyquay(path.url).enterRoom(key, { state: "old" });
    const { id } = room;
    await room.setState("new");
    await heard(room, 2);
    path.cut();
    goes.leave();
    await eventually("all have noticed", () => !room.connected && stays.members.size === 1);
    const sending = room.send("waited");
    path.mend();
    assert.deepEqual(await heard(room, 1), [{ type: "gap" }]);
    assert.ok(room.members.has(goes.id), "it may only be slower to reconnect");
    assert.deepEqual(await heard(room, 1), [{ type: "leave", id: goes.id }]);
    await sending;
    for await (const event of stays) if (event.data === "waited" && event.from === id) break;
    assert.equal(stays.members.get(id), "new");
    room.leave();
    stays.leave();
  },
);

test(
  "a refused message is sent again in its turn, and one that may have arrived is not",
  PATIENCE,
  async (t) => {
    let refusals = 2;
    const url = await impostor(t, async ({ body = "", forward }) => {
      if (body.includes("refused") && refusals-- > 0) return problem(503, "unavailable");
      const reply = await forward(node);
      return body.includes("lost") ? null : reply;
    });
    const [quay, key] = [new Keyquay(url), randomSecret()];
    const [sender, receiver] = [await quay.enterRoom(key), await direct.enterRoom(key)];
    await Promise.all([
      sender.send("refused"),
      fails(sender.send("lost"), "no_reply"),
      sender.send("next"),
    ]);
    await fails(quay.sendToRoom(key, "lost too"), "no_reply");
    await sender.send("last");
    const messages = (await heard(receiver, 6)).slice(1).map(({ data }) => data);
    assert.deepEqual(messages, ["refused", "lost", "next", "lost too", "last"]);
    sender.leave();
    receiver.leave();
  },
);

test(
  "a room that is not read keeps few events, and they still add up to its members",
  PATIENCE,
  async (t) => {
    const event = (name, data) => `event: ${name}\ndata: ${JSON.stringify(data)}\n\n`;
    const events = [event("ready", { members: [{ id: "gone", state: 0 }] })];
    for (let state = 0; state < 20_000; state++)
      events.push(event("state", { id: `${state % 3}`, state }));
    events.push(event("leave", { id: "gone" }), event("message", { from: null, data: "end" }));
    const url = await impostor(t, () => {
      const body = new ReadableStream({
        start: (output) => output.enqueue(Buffer.from(events.join(""))),
      });
      return new Response(body, { headers: { "Content-Type": "text/event-stream" } });
    });
    const room = await new Keyquay(url).watchRoom("flooded");
    await eventually("all has arrived", () => !room.members.has("gone"));
    const [members, types] = [new Map(), []];
    for await (const { type, id, state } of room) {
      if (type === "message") break;
      types.push(type);
      if (type === "leave") members.delete(id);
      else if (id) members.set(id, state);
    }
    assert.deepEqual([members, types[0], types.length <= 4096], [room.members, "gap", true]);
    room.close();
  },
);

test("a room, a watch and a claim outlive their gateway", PATIENCE, async () => {
  const ring = await startRing(3);
  const [quay, other] = [new Keyquay(ring.map(({ url }) => url)), new Keyquay(ring[2].url)];
  const [room, friend] = [await quay.enterRoom("lobby"), await other.enterRoom("lobby")];
  const [claim, watch] = [await quay.claim("leader"), quay.watch("news")];
  await Promise.all([told(watch, 1), heard(room, 1)]);
  await ring[0].kill();

  assert.deepEqual(await heard(room, 1), [{ type: "gap" }]);
  await other.put("news", "after");
  assert.deepEqual(await told(watch, 1), ["put after"]);
  await claim.setValue("still here");
  assert.equal((await other.holder("leader")).value, "still here");
  await room.send("back");
  for await (const { type, data } of friend) {
    assert.notEqual(type, "leave");
    if (data === "back") break;
  }
  room.leave();
  friend.leave();
  await Promise.all([claim.release(), watch.return()]);
});
