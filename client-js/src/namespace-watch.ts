/** A namespace's joins and leaves, as a gateway streams them. */

import { cleanHex } from "./bytes.js";
import { type Registration, rankOf } from "./circle.js";
import { checkFollowed, follow } from "./follow.js";
import type { Gateways } from "./gateways.js";
import type { WatchOptions } from "./listing.js";
import { type StreamEvent, fields } from "./wire.js";

/** `ready` comes once, after a `join` for each member that was there at the start. */
export type MemberEvent = Change | { type: "ready"; member?: undefined };

interface Change {
  type: "join" | "leave";
  member: Registration;
}

export async function* watchMembers(
  gateways: Gateways,
  path: string,
  { consistency, signal, onError }: WatchOptions,
): AsyncGenerator<MemberEvent, void> {
  const request = () => ({ path: `${path}/watch`, query: { consistency } });
  const reported = new Map<string, Registration>();
  let isReady = false;
  for await (const update of follow(gateways, { request, read, signal, onError })) {
    const changes = "change" in update ? [update.change] : catchUp(reported, update.snapshot);
    for (const { type, member } of changes.filter((change) => change !== null)) {
      const rank = rankOf(member);
      if (reported.has(rank) === (type === "join")) continue;
      if (type === "join") reported.set(rank, { ...member });
      else reported.delete(rank);
      yield { type, member };
    }
    checkFollowed(reported.size);
    if (!isReady) yield { type: "ready" };
    isReady = true;
  }
}

function read({ event, data }: StreamEvent): Change | null {
  if (event !== "join" && event !== "leave") return null;
  const { id, address } = fields(data, { id: "string", address: "string" });
  return { type: event, member: { id: cleanHex(id, 40, "id"), address } };
}

/** Joins go first, so that a namespace whose members were replaced is not seen to be empty. */
function catchUp(reported: Map<string, Registration>, snapshot: (Change | null)[]): Change[] {
  const joins = snapshot.filter((change) => change !== null);
  const present = new Set(joins.map(({ member }) => rankOf(member)));
  const gone = [...reported].filter(([rank]) => !present.has(rank));
  return [...joins, ...gone.map(([, member]): Change => ({ type: "leave", member }))];
}
