// Real nodes, alone or in a ring. BINARY names the keyquay to run; by default the debug build.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { eventually } from "../portable/checks.js";

export const shipped = (path) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
export const BINARY = process.env.BINARY ?? shipped("target/debug/keyquay");

/** The environment, without the settings of whoever runs the tests. */
export const SHIELDED = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^keyquay_|_proxy$/i.test(name)),
);

const running = new Set();
const directories = [];
process.on("exit", () => {
  for (const child of running) child.kill("SIGKILL");
  for (const directory of directories) rmSync(directory, { recursive: true, maxRetries: 5 });
});

export function scratch() {
  directories.push(mkdtempSync(join(tmpdir(), "keyquay-")));
  return directories.at(-1);
}

/** Starts a program that is killed when the tests end, and does not keep them from ending. */
export function background(program, words, env = {}) {
  const child = spawn(program, words, {
    env: { ...SHIELDED, ...env },
    stdio: ["pipe", "pipe", "ignore"],
  });
  running.add(child);
  for (const handle of [child, child.stdin, child.stdout]) handle.unref();
  const lines = [];
  createInterface(child.stdout).on("line", (line) => lines.push(line));
  return {
    lines,
    input: child.stdin,
    signal: (name) => child.kill(name),
    async kill(name = "SIGKILL") {
      child.ref();
      if (child.kill(name)) await once(child, "exit");
    },
  };
}

/** What a client command prints. */
export async function keyquay(words, env = {}) {
  const { stdout } = await promisify(execFile)(BINARY, words, { env: { ...SHIELDED, ...env } });
  return stdout.trimEnd();
}

export async function startNode(flags = [], env = {}, directory = join(scratch(), "data")) {
  const words = ["serve", "--data-dir", directory, "--capacity", "64MiB", ...flags];
  const node = background(BINARY, words, { KEYQUAY_LISTEN: "127.0.0.1:0", ...env });
  const address = (use) =>
    eventually(
      `a port for ${use}`,
      () => node.lines.find((line) => line.includes(use))?.split(" ")[2],
    );
  const url = `http://${await address("listening on")}`;
  await eventually(`${url} is ready`, async () => (await fetch(`${url}/readyz`)).ok);
  return { ...node, url, address };
}

export async function startRing(size, flags = [], flagsOfTheFirst = []) {
  const env = { KEYQUAY_CLUSTER_SECRET: "a secret that only the tests' rings share" };
  flags = [...flags, "--peer-listen", "127.0.0.1:0"];
  const directory = join(scratch(), "data");
  await keyquay(["init", "--data-dir", directory]);
  const nodes = [await startNode([...flags, ...flagsOfTheFirst], env, directory)];
  const seed = await nodes[0].address("for peers");
  while (nodes.length < size) nodes.push(await startNode([...flags, "--join", seed], env));
  for (const { url } of nodes) {
    const members = async () => (await (await fetch(`${url}/v1/status`)).json()).members;
    await eventually(`${url} sees the ring`, async () => (await members()) === size);
  }
  return nodes;
}
