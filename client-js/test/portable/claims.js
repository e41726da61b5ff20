import { all, eventually, fails, same, told, values } from "./checks.js";

export default {
  async "a claim has one holder, renews itself, and passes to whoever waits"({ alice, bob, key }) {
    same(await bob.holder(key), null);
    const claim = await alice.claim(key, { value: "alice", ttl: 4 });
    const { holder } = await fails(bob.claim(key), "claimed");
    same([holder.value, holder.fence], ["alice", claim.fence]);

    const waiting = bob.claim(key, { value: "bob", ttl: 3, wait: Infinity });
    await claim.setValue("still alice");
    await fails(bob.claim(key, { wait: 5 }), "claimed");
    same([(await bob.holder(key)).value, claim.live], ["still alice", true]);

    const changing = alice.holder(key, { wait: Infinity, after: claim.fence });
    await claim.release();
    const next = await waiting;
    same([next.fence > claim.fence, next.live, claim.signal.aborted], [true, true, true]);
    same((await changing)?.fence === claim.fence, false);
    same((await alice.holder(key, { wait: Infinity })).value, "bob");
    await next.release();
  },

  async "of rivals for a free key exactly one wins"({ alice, bob, key }) {
    const rivals = await Promise.allSettled(
      [alice, bob, alice, bob].map((quay) => quay.claim(key)),
    );
    const outcomes = rivals.map(({ reason }) => reason?.code ?? "won").sort();
    same(outcomes, ["claimed", "claimed", "claimed", "won"]);
    await rivals.find(({ value }) => value).value.release();
    await eventually("the key is free", async () => (await bob.holder(key)) === null);
  },

  async "a group takes entries from writers with a grant, until they are evicted"(given) {
    const { alice, bob, key, SigningKey } = given;
    const [owner, one, two] = await Promise.all([1, 2, 3].map(() => SigningKey.generate()));
    const [group, reader] = [alice, bob].map((quay) => quay.group(owner.publicKey, key));
    const [first, second] = await Promise.all(
      [one, two].map(({ publicKey }) => group.grant(owner, publicKey, { ttl: 600 })),
    );
    const watch = reader.watch();
    same(await told(watch, 1), ["ready"]);
    same((await group.put(one, first, "old")).expiresAt, first.grant_expires_at);
    same(await told(watch, 1), ["put old"]);
    await group.put(one, JSON.parse(JSON.stringify(first)), "one");
    same(await told(watch, 1), ["put one"]);
    const waiting = reader.get({ wait: Infinity, min: 2 });
    await group.put(two, second, "two");
    same(values((await waiting).entries).sort(), ["one", "two"]);
    same(values(await all(reader.entries({ limit: 1 }))).sort(), ["one", "two"]);
    same(await told(watch, 1), ["put two"]);

    await fails(group.put(two, first, "borrowed"), "invalid_request");
    await fails(group.put(two, { ...first, writer: two.publicKey }, "made up"), "invalid_request");
    same((await group.remove(one, first)).removed, true);
    same(await told(watch, 1), ["remove one"]);
    same((await group.evict(owner, two.publicKey)).expiresAt > second.grant_expires_at, true);
    same(await told(watch, 1), ["remove two"]);
    await fails(group.put(two, second, "back"), "stale_sequence");
    await watch.return();
  },
};
