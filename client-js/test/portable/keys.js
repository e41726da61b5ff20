// Each scenario gets two clients at different gateways, a key of its own, and the module.

import { all, eventually, fails, same, told, values } from "./checks.js";

export default {
  async "values are put, renewed, replaced and removed"({ alice, bob, key }) {
    const secret = "mine";
    same((await alice.put(key, "red", { ttl: 60 })).ttl, 60);
    for (const ttl of [60, "10m"]) await alice.put(key, "\ufeffblue", { ttl, secret });
    const { entries, cursor } = await bob.get(key);
    same([values(entries), cursor, entries[1].ttl > 60], [["red", "\ufeffblue"], null, true]);

    const bytes = Uint8Array.of(9, 0, 255, 9).subarray(1, 3);
    same((await bob.replace(key, bytes, { secret })).replaced, 1);
    const [newest] = (await alice.get(key, { order: "newest" })).entries;
    same([newest.value, newest.bytes], [null, [0, 255]]);
    same((await alice.remove(key, bytes, { secret: "another" })).removed, false);
    same((await alice.remove(key, bytes, { secret })).removed, true);
    same(values(await all(bob.entries(key))), ["red"]);
  },

  async "bad input is refused by name"({ alice, key }) {
    await fails(alice.put(key, "x".repeat(6145)), "too_large");
    await fails(alice.put(key, { an: "object" }), "invalid_request");
    await fails(alice.put(undefined, "red"), "invalid_request");
    for (const ttl of [0, NaN, Infinity, "soon"])
      await fails(alice.put(key, "red", { ttl }), "invalid_request");
    await fails(alice.put(key, "red", { secret: "" }), "invalid_request");
    await fails(alice.remove(key, "red"), "invalid_request");
    await fails(alice.get(key, { min: 2 }), "invalid_request");
    await fails(alice.get(key, { wait: "soon" }), "invalid_request");
    same((await alice.get(key)).entries, []);
  },

  async "a key is read to its end, page after page"({ alice, bob, key }) {
    const numbers = [..."0123456"];
    for (const number of numbers) await alice.put(key, number);
    const { cursor } = await bob.get(key, { limit: 3 });
    same(values((await alice.get(key, { limit: 3, cursor })).entries), ["3", "4", "5"]);
    same(values(await all(bob.entries(key, { limit: 2 }))), numbers);
    same(values((await bob.get(key, { wait: 60, min: 7 })).entries), numbers);
  },

  async "a wait ends with a value, a change, its time or its signal"({ alice, bob, key }) {
    const waiting = bob.get(key, { wait: Infinity, min: 2 });
    for (const value of ["one", "two"]) await alice.put(key, value);
    const { entries, version } = await waiting;
    same(values(entries), ["one", "two"]);
    same((await bob.get(key, { wait: 0.05, after: version })).version, version);

    const changing = bob.get(key, { wait: Infinity, after: version });
    await alice.put(key, "three");
    same((await changing).entries.length, 3);
    const signal = AbortSignal.timeout(50);
    await fails(bob.get(key, { wait: Infinity, min: 9, signal }), "TimeoutError");
    await fails(bob.put(key, "late", { signal }), "TimeoutError");
    same((await bob.get(key)).entries.length, 3);
  },

  async "a watch reports what is there, and then each change"({ alice, bob, key }) {
    await alice.put(key, "red", { secret: "mine" });
    const stop = new AbortController();
    const watch = bob.watch(key, { signal: stop.signal });
    same(await told(watch, 2), ["put red", "ready"]);
    await alice.remove(key, "red", { secret: "mine" });
    same(await told(watch, 1), ["remove red"]);
    await alice.put(key, "blue", { ttl: 2 });
    same(await told(watch, 2), ["put blue", "expire blue"]);
    const pending = watch.next();
    stop.abort();
    await fails(pending, "AbortError");
  },

  async "a lease renews its value until it is released"({ alice, bob, key }) {
    const lease = await alice.keepAlive(key, "here", { ttl: 3 });
    await alice.put(key, "outlived", { ttl: 4 });
    const left = async () => values((await bob.get(key)).entries).join();
    await eventually("only the lease is left", async () => (await left()) === "here" && lease.live);
    await lease.release();
    same([await left(), lease.live, lease.signal.aborted], ["", false, true]);
  },

  async "immutable and signed records are stored and found"({ alice, bob, key, SigningKey }) {
    const { hash } = await alice.putImmutable(key);
    same((await bob.getImmutable(` ${hash.toUpperCase()}\n`)).value, key);
    same(await bob.getImmutable("0".repeat(64)), null);

    const signer = await SigningKey.generate();
    const waiting = bob.getSigned(signer.publicKey, key, { wait: Infinity });
    const ahead = Date.now() + 1e6;
    await alice.putSigned(signer, key, "first", { seq: ahead });
    same((await waiting).value, "first");
    await fails(alice.putSigned(signer, key, "stale", { seq: 7 }), "stale_sequence");
    const changing = bob.getSigned(signer.publicKey, key, { wait: Infinity, after: ahead });
    const reloaded = await SigningKey.fromPem(await signer.toPem());
    same((await alice.putSigned(reloaded, key, "second", { ttl: 1e9 })).seq, ahead + 1);
    same((await changing).value, "second");
    same((await alice.removeSigned(signer, key)).removed, true);
    same(await bob.getSigned(signer.publicKey, key), null);
  },
};
