// The client as gateways serve it, and the two ways in which it can talk under Node.

import { test } from "node:test";

export * from "../../../server/src/pages/keyquay.js";

const { WebSocket } = globalThis;
if (!WebSocket) throw new Error("Node 20 needs --experimental-websocket for these tests");

export const PATIENCE = { timeout: 120_000 };

/** Runs a test as on a platform with WebSocket, and as on one without. */
export function onBothTransports(name, body) {
  test(`${name}, over the socket`, PATIENCE, body);
  test(`${name}, over HTTP`, PATIENCE, (t) => {
    delete globalThis.WebSocket;
    t.after(() => (globalThis.WebSocket = WebSocket));
    return body(t);
  });
}
