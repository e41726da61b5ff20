// Chromium, and a site for it on another origin than any gateway's.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, join } from "node:path";
import { chromium } from "playwright-core";

const TYPES = { ".js": "text/javascript", ".html": "text/html" };

export function launch(...flags) {
  return chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    // One made-up name leads here, for pages that are not secure. No name leads anywhere else.
    args: [
      "--host-resolver-rules=MAP plain.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      ...flags,
    ],
  });
}

/** Serves a directory. A file that is not there is an empty page. */
export async function site(directory) {
  const server = createServer(async (request, reply) => {
    const file = join(directory, new URL(request.url, "http://site").pathname);
    reply.setHeader("Content-Type", TYPES[extname(file)] ?? "text/html");
    reply.end(await readFile(file).catch(() => ""));
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}
