// What may stand between a client and a node. Each lasts until the test `t` ends.

import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { connect, createServer } from "node:net";
import { Readable, pipeline } from "node:stream";
import { buffer } from "node:stream/consumers";

async function listen(t, server) {
  const connections = new Set();
  server.on("connection", (connection) => connections.add(connection));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close();
    for (const connection of connections) connection.destroy();
  });
  return `http://127.0.0.1:${server.address().port}`;
}

/**
 * A server without WebSockets. `answer` gives a Response, or null to hang up, and may call
 * `forward` for the reply of a real node.
 */
export function impostor(t, answer) {
  const server = createHttpServer(async (request, reply) => {
    const { method, url: path } = request;
    const body = method === "GET" ? undefined : await buffer(request);
    if (request.headers.upgrade) return reply.writeHead(400).end();
    const forward = (node) => fetch(node.url + path, { method, body });
    const response = await answer({ method, path, body, forward });
    if (!response) return reply.destroy();
    const headers = [...response.headers].filter(
      ([name]) => !/^(transfer-encoding|content-length)$/.test(name),
    );
    reply.writeHead(response.status, Object.fromEntries(headers));
    pipeline(Readable.from(response.body ?? []), reply, () => {});
  });
  return listen(t, server);
}

/** A node whose replies are rewritten as text. */
export function liar(t, node, rewrite) {
  return impostor(t, async ({ forward }) => {
    const response = await forward(node);
    const transform = (text, output) => output.enqueue(rewrite(text));
    const text = response.body.pipeThrough(new TextDecoderStream());
    return new Response(text.pipeThrough(new TransformStream({ transform })), response);
  });
}

/** A network path to a node, which can be cut or fall silent. */
export async function cable(t, node) {
  const pairs = [];
  const path = { isDown: false, sockets: 0 };
  const server = createServer((near) => {
    if (path.isDown) return near.destroy();
    const far = connect(new URL(node.url).port, "127.0.0.1");
    near.on("data", (bytes) => (path.sockets += bytes.includes("GET /v1/socket")));
    pipeline(near, far, near, () => {});
    pairs.push([near, far]);
  });
  return Object.assign(path, {
    url: await listen(t, server),
    cut() {
      path.isDown = true;
      for (const end of pairs.splice(0).flat()) end.destroy();
    },
    mend: () => (path.isDown = false),
    /** The connections that are open now carry nothing more, as after a change of network. */
    freeze: () => pairs.flat().forEach((end) => end.unpipe().pause()),
  });
}

export const problem = (status, code, headers) =>
  Response.json({ status, code, detail: `it is ${code}` }, { status, headers });
