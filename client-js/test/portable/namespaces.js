import { all, eventually, fails, same } from "./checks.js";

const id = (digit) => digit.repeat(40);
const justAbove = (digit) => digit.repeat(39) + (Number(digit) + 1);

export default {
  async "members join a namespace, are looked up, and leave"({ alice, bob, key }) {
    const [ours, theirs] = [alice, bob].map((quay) => quay.namespace(`${key}/../é?`));
    same(await theirs.lookup(".."), null);
    const waiting = [theirs.lookup("..", { wait: 60 }), theirs.addresses({ wait: 60 })];
    const first = await ours.join("10.0.0.1:1", { id: id("1") });
    const [awaited, { addresses, version }] = await Promise.all(waiting);
    same([awaited.address, addresses], ["10.0.0.1:1", ["10.0.0.1:1"]]);

    const changed = theirs.addresses({ wait: 60, after: version });
    const second = await ours.join("10.0.0.2:2", { id: id("9"), secret: key, ttl: 600 });
    same((await changed).addresses, ["10.0.0.1:1", "10.0.0.2:2"]);
    const found = await theirs.lookup(id("5"), { successors: 1 });
    same([found.address, found.successors[0].id], ["10.0.0.2:2", id("1")]);
    same((await theirs.leave("10.0.0.2:2", { id: id("9"), secret: key })).removed, true);
    same(
      (await all(theirs.members())).map(({ id }) => id),
      [id("1")],
    );
    await Promise.all([first.release(), second.release()]);
    await fails((async () => alice.encrypted(key).namespace(key))(), "invalid_request");
  },

  async "a follower answers as the gateway does, for members with weights"({ alice, bob, key }) {
    const namespace = alice.namespace(key);
    for (const weight of [0, 1.5, 257, NaN])
      await fails(namespace.join("a", { weight }), "invalid_request");
    const light = await namespace.join("light", { weight: 2 });
    const follower = await bob.namespace(key).follow();
    same(follower.members().length, 2);
    const heavy = await namespace.join("heavy", { weight: 5 });
    await eventually("it has heard of all", () => follower.members().length === 7);
    const { owned } = (await follower.handovers("heavy").next()).value;
    for (const text of [..."abcdef", id("0"), id("f"), follower.members()[3].id]) {
      const { id, address } = await namespace.lookup(text);
      const other = address === "heavy" ? "light" : "heavy";
      same([follower.lookup(text), owned.has(text)], [{ id, address }, address === "heavy"]);
      same(
        [follower.addressesFor(text, 1), follower.addressesFor(text, 3)],
        [[address], [address, other]],
      );
    }
    await Promise.all([light.release(), heavy.release()]);
    await eventually("it is empty", () => follower.lookup("a") === null);
    follower.close();
  },

  async "a worker is told which keys it gains and loses"({ alice, bob, key }) {
    const namespace = alice.namespace(key);
    const follower = await bob.namespace(key).follow();
    const handovers = follower.handovers("worker");
    const next = async () => {
      const { gained, lost } = (await handovers.next()).value;
      return [gained, lost].map(({ ranges }) => ranges.map(({ first, last }) => [first, last]));
    };
    const worker = await namespace.join("worker", { id: id("5") });
    same(await next(), [[[id("0"), id("f")]], []]);
    const above = await namespace.join("above", { id: id("8") });
    same(await next(), [[], [[justAbove("5"), id("8")]]]);
    const twin = await namespace.join("a twin with a lower address", { id: id("5") });
    same(await next(), [
      [],
      [
        [id("0"), id("5")],
        [justAbove("8"), id("f")],
      ],
    ]);

    await Promise.all([twin.release(), above.release()]);
    await eventually("both have gone", () => follower.members().length === 1);
    same(await next(), [[[id("0"), id("f")]], []]);
    const rest = all(handovers);
    follower.close();
    same(await rest, []);
    await worker.release();
  },
};
