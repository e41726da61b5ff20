// What PeerJS's and y-webrtc's clients rely on, as cases that their own servers pass too. PEERJS and
// Y_WEBRTC each hold two URLs, with a space between, at which the two ends of a case connect.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { EventEmitter, on, once } from "node:events";
import { after, describe, test } from "node:test";

/** @type {WebSocket[]} */
const sockets = [];
after(() => sockets.forEach((socket) => socket.close()));

/** @param {string} url */
async function connect(url) {
  const [socket, inbox] = [new WebSocket(url.replace("http", "ws")), new EventEmitter()];
  sockets.push(socket);
  socket.onmessage = ({ data }) => inbox.emit("frame", JSON.parse(data));
  socket.onclose = () => inbox.emit("frame", "closed");
  const frames = on(inbox, "frame");
  await once(socket, "open");
  return {
    /** @param {object[]} sent */
    send: (...sent) => sent.forEach((frame) => socket.send(JSON.stringify(frame))),
    next: async () => (await frames.next()).value[0],
    close: () => socket.close(),
  };
}

describe("PeerJS", { concurrency: true }, () => {
  const [here, there] = String(process.env.PEERJS).split(" ");

  /** @type {(url: string, id: string, token?: string) => ReturnType<typeof connect>} */
  const claim = (url, id, token = randomUUID()) => connect(`${url}/peerjs?key=peerjs&id=${id}&token=${token}&version=1.5.5`);

  /** @param {string} url */
  async function open(url, id = String(randomUUID()), token = String(randomUUID())) {
    const peer = await claim(url, id, token);
    assert.deepEqual(await peer.next(), { type: "OPEN" });
    return { ...peer, id, token };
  }

  /**
   * Shows that `to` has been sent nothing else.
   * @type {(from: Awaited<ReturnType<typeof open>>, to: Awaited<ReturnType<typeof open>>) => Promise<void>}
   */
  async function nextIsMarker(from, to) {
    from.send({ type: "ANSWER", dst: to.id, payload: "marker" });
    assert.equal((await to.next()).payload, "marker");
  }

  test("any page is given a new id, and no list of ids", async () => {
    const ask = () => fetch(`${here}/peerjs/id?ts=1&version=1.5.5`, { headers: { origin: "https://app.example" } });
    const [first, second] = [await ask(), await ask()];
    assert.match(String(first.headers.get("access-control-allow-origin")), /^(\*|https:\/\/app.example)$/);
    const id = await first.text();
    assert.match(id, /^[a-z0-9]+(-[a-z0-9]+)*$/);
    assert.notEqual(id, await second.text());
    assert.equal((await fetch(`${here}/peerjs/peers`)).status, 401);
  });

  test("a socket that lacks a parameter gets an error, and is closed", async () => {
    for (const query of ["id=a&token=t", "key=peerjs&token=t", "key=peerjs&id=a&token="]) {
      const peer = await connect(`${here}/peerjs?${query}`);
      const { type, payload } = await peer.next();
      assert.deepEqual([type, typeof payload.msg, await peer.next()], ["ERROR", "string", "closed"]);
    }
  });

  test("an id that is held is refused, and its holder keeps it", async () => {
    const [holder, caller] = [await open(here), await open(there)];
    const rival = await claim(there, holder.id);
    rival.send({ type: "OFFER", dst: caller.id, payload: "forged" });
    assert.deepEqual(await rival.next(), { type: "ID-TAKEN", payload: { msg: "ID is taken" } });
    assert.equal(await rival.next(), "closed");
    await nextIsMarker(caller, holder);
    await nextIsMarker(holder, caller);
  });

  test("an id is free once its socket has closed, and nobody is told", async () => {
    const [first, caller] = [await open(here), await open(there)];
    await nextIsMarker(first, caller);
    first.close();
    assert.equal(await first.next(), "closed");
    const second = await open(there, first.id);
    await nextIsMarker(caller, second);
    await nextIsMarker(second, caller);
  });

  test("the same token takes its id to a new socket", async () => {
    const first = await open(here);
    const second = await claim(there, first.id, first.token);
    second.send({ type: "ANSWER", dst: first.id, payload: "to myself" });
    // PeerJS's own server leaves out this OPEN.
    const frame = await second.next();
    assert.equal((frame.type === "OPEN" ? await second.next() : frame).payload, "to myself");
  });

  test("five types are passed on with their true sender, and no other", async () => {
    const [alice, bob] = [await open(here), await open(there)];
    const payload = { sdp: "v=0\r\n\"é\u{1F600}", nested: [null, 1.5, {}] };
    for (const type of ["OPEN", "ERROR", "ID-TAKEN", "HEARTBEAT", "NEW"]) alice.send({ type, dst: bob.id, payload });
    for (const type of ["OFFER", "ANSWER", "CANDIDATE", "LEAVE", "EXPIRE"]) {
      alice.send({ type, src: "someone else", dst: bob.id, payload, extra: 1 });
      assert.deepEqual(await bob.next(), { type, src: alice.id, dst: bob.id, payload });
    }
    await nextIsMarker(bob, alice);
  });

  test("frames arrive once and in order, also those that waited for their peer", async () => {
    const [alice, dst] = [await open(here), randomUUID()];
    /** @param {number} from */
    const burst = (from) => Array.from({ length: 100 }, (_, n) => ({ type: "CANDIDATE", dst, payload: from + n }));
    alice.send({ type: "LEAVE", dst }, { type: "EXPIRE", dst }, ...burst(0));
    await nextIsMarker(alice, alice);
    const opening = open(there, dst);
    alice.send(...burst(100));
    const bob = await opening;
    alice.send(...burst(200));
    for (let n = 0; n < 300; n++) assert.equal((await bob.next()).payload, n);
    await nextIsMarker(alice, bob);
  });

  test("each sender is told once that a peer is absent, and its frames are dropped", async () => {
    const [senders, dst] = [[await open(here), await open(there)], randomUUID()];
    for (const sender of senders) sender.send({ type: "OFFER", dst }, { type: "CANDIDATE", dst });
    for (const sender of senders) assert.deepEqual(await sender.next(), { type: "EXPIRE", src: dst, dst: sender.id });
    const late = await open(here, dst);
    for (const sender of senders) {
      await nextIsMarker(sender, late);
      await nextIsMarker(late, sender);
    }
  });
});

describe("y-webrtc", { concurrency: true }, () => {
  const [here, there] = String(process.env.Y_WEBRTC).split(" ");

  /** @type {(topic: string, data: unknown) => object} */
  const publish = (topic, data) => ({ type: "publish", topic, data });

  /**
   * Subscribes and publishes without waiting, as the client does, and hears itself.
   * @type {(url: string, ...topics: string[]) => ReturnType<typeof connect>}
   */
  async function join(url, ...topics) {
    const client = await connect(url);
    client.send({ type: "subscribe", topics });
    for (const topic of topics) {
      client.send(publish(topic, "announce"));
      assert.equal((await client.next()).data, "announce");
    }
    return client;
  }

  test("a ping is answered, and what means nothing is passed over", async () => {
    const client = await connect(`${here}?anything=else`);
    client.send({ type: "new" }, { type: "publish" }, { type: "subscribe" }, { type: "subscribe", topics: [1, null] });
    client.send({ type: "ping" });
    assert.deepEqual(await client.next(), { type: "pong" });
  });

  test("a subscriber gets the whole frame, from anyone, and nothing from before", async () => {
    const [topic, stranger] = [randomUUID(), await connect(there)];
    const first = await join(here, topic);
    const frame = { ...publish(topic, { signal: ["é", null] }), extra: true };
    stranger.send(frame);
    assert.deepEqual({ ...(await first.next()), clients: 0 }, { ...frame, clients: 0 });
    await join(there, topic);
    assert.equal((await first.next()).data, "announce");
  });

  test("identical frames all arrive, in order, and once however often one subscribes", async () => {
    const topic = randomUUID();
    const [reader, writer] = [await join(here, topic), await connect(there)];
    reader.send({ type: "subscribe", topics: [topic, topic] });
    const numbers = Array.from({ length: 600 }, (_, n) => n >> 1);
    writer.send(...numbers.map((n) => publish(topic, n)), publish(topic, "end"));
    for (const n of [...numbers, "end"]) assert.equal((await reader.next()).data, n);
  });

  test("topics are apart, and one can be left and joined again", async () => {
    const [left, kept] = [randomUUID(), randomUUID()];
    const client = await join(here, left, kept);
    client.send({ type: "unsubscribe", topics: [left, left, "never joined"] });
    client.send(publish(left, "unheard"), publish(kept, "heard"));
    assert.equal((await client.next()).data, "heard");
    client.send({ type: "subscribe", topics: [left] }, publish(left, "again"));
    assert.equal((await client.next()).data, "again");
  });
});
