/** What a gateway says of itself and its ring. */

import type { Gateways } from "./gateways.js";
import { type Cancellable, fields } from "./wire.js";

export interface Status {
  /** The node's id, in hex. */
  id: string;
  version: string;
  /** How many nodes are up. */
  members: number;
  leader: string | null;
  /** How many records this node holds. */
  records: number;
  storedBytes: number;
  capacityBytes: number;
  /** The longest TTL that it grants, in seconds. */
  maxTtl: number;
  maxValueBytes: number;
  /** The `stun:` URL at which it answers STUN, if it does. */
  stun: string | null;
}

/** The nodes that hold a key, and the way to them. */
export interface Route {
  root: string;
  replicas: string[];
  path: string[];
}

export function status(gateways: Gateways, { signal }: Cancellable): Promise<Status> {
  return gateways.call({ path: "status", signal }, (reply) => {
    const { stored_bytes, capacity_bytes, max_ttl, max_value_bytes, ...rest } = fields(reply, {
      id: "string",
      version: "string",
      members: "number",
      leader: "string?",
      records: "number",
      stored_bytes: "number",
      capacity_bytes: "number",
      max_ttl: "number",
      max_value_bytes: "number",
      stun: "string?",
    });
    return {
      ...rest,
      storedBytes: stored_bytes,
      capacityBytes: capacity_bytes,
      maxTtl: max_ttl,
      maxValueBytes: max_value_bytes,
    };
  });
}

export function readRoute(reply: unknown): Route {
  const { root, replicas, path } = fields(reply, {
    root: "string",
    replicas: "array",
    path: "array",
  });
  return { root, replicas: replicas.map(String), path: path.map(String) };
}
