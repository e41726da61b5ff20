import { all, fails, heard, same } from "./checks.js";

export default {
  async "members of a room see each other come, change, speak and go"({ alice, bob, key }) {
    const first = await alice.enterRoom(key, { state: { name: "Alice" } });
    const second = await bob.enterRoom(key);
    same(await heard(second, 1), [{ type: "enter", id: first.id, state: { name: "Alice" } }]);
    same(await heard(first, 1), [{ type: "enter", id: second.id, state: null }]);
    const onlooker = await bob.watchRoom(key);
    same(
      [onlooker.members.size, (await alice.roomMembers(key)).get(first.id)],
      [2, { name: "Alice" }],
    );

    await first.setState("away");
    await first.send({ to: "you" }, { to: second.id });
    await first.send(null);
    const spoken = [
      { type: "state", id: first.id, state: "away" },
      { type: "message", from: first.id, data: { to: "you" } },
      { type: "message", from: first.id, data: null },
    ];
    same(await heard(second, 3), spoken);
    same((await heard(onlooker, 4)).slice(2), [spoken[0], spoken[2]]);
    same(first.members.get(first.id), "away");
    await bob.sendToRoom(key, [1]);
    same(await heard(first, 1), [{ type: "message", from: null, data: [1] }]);

    second.leave();
    same(await heard(first, 1), [{ type: "leave", id: second.id }]);
    same([await all(second), second.connected, first.members.size], [[], false, 1]);
    await fails(second.send("late"), "closed");
    first.leave();
    onlooker.close();
  },

  async "messages that are not awaited keep their order"({ alice, bob, key }) {
    const [sender, receiver] = [await alice.enterRoom(key), await bob.enterRoom(key)];
    const numbers = Array.from({ length: 150 }, (_, index) => index);
    const reused = {};
    const send = (n) =>
      sender.send(Object.assign(reused, { n, padding: "x".repeat(n % 7 ? 0 : 9000) }));
    await Promise.all(numbers.map(send));
    same(
      (await heard(receiver, 151)).slice(1).map(({ data }) => data?.n),
      numbers,
    );
    sender.leave();
    receiver.leave();
  },

  async "a refused message or state harms nothing else"({ alice, key }) {
    await fails(alice.enterRoom(key, { state: "x".repeat(1024) }), "too_large");
    const room = await alice.enterRoom(key, { state: 1 });
    await fails(room.setState("x".repeat(1024)), "too_large");
    await fails(room.send("x".repeat(100_000)), "too_large");
    await fails(room.send(1n), "invalid_request");
    await fails(room.send("hello", { to: "0".repeat(32) }), "not_found");
    await room.send("hello");
    same(await alice.roomMembers(key), [[room.id, 1]]);
    room.leave();
  },

  async "entering with a member's secret ends its older room"({ alice, bob, key }) {
    const older = await alice.enterRoom(key, { secret: key });
    const newer = await bob.enterRoom(key, { secret: key });
    await fails(all(older), "replaced");
    same([newer.id, newer.connected, older.signal.aborted], [older.id, true, true]);
    newer.leave();
  },
};
