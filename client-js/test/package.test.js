// The package as its users get it: packed, and installed outside the checkout.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { launch, site } from "./harness/browser.js";
import { PATIENCE } from "./harness/client.js";
import { SHIELDED, scratch, shipped, startNode } from "./harness/nodes.js";

const node = await startNode();
const project = scratch();
const write = (name, text) => writeFileSync(join(project, name), text);

async function run(program, ...words) {
  const outcome = promisify(execFile)(program, words, { cwd: project, env: SHIELDED });
  return (await outcome.catch(({ message, stdout }) => assert.fail(message + stdout))).stdout;
}

const install = (...words) =>
  run("npm", "install", "--offline", "--no-audit", "--no-fund", ...words);

/** The JavaScript blocks of a page of the manual, aimed at the node under test. */
function examples(page) {
  const blocks = readFileSync(shipped(page), "utf8").matchAll(/^```js\n(.*?)^```/gms);
  return [...blocks].map(([, code]) => code.replaceAll("http://127.0.0.1:5851", node.url));
}

write("package.json", JSON.stringify({ private: true, type: "module" }));
const tarball = (await run("npm", "pack", "--silent", shipped("client-js"))).trim();
await install(`./${tarball}`);

test("the README's example runs under Node", PATIENCE, async () => {
  const [example] = examples("README.md");
  write("readme.js", example.replace(`"${node.url}/keyquay.js"`, '"keyquay"'));
  const { Keyquay } = await import(join(project, "node_modules/keyquay/dist/index.js"));
  const view = await new Keyquay(node.url).watchRoom("lobby");
  const child = execFile("node", ["readme.js"], { cwd: project, env: SHIELDED });
  try {
    const types = [];
    for await (const { type } of view) if (types.push(type) === 2) break;
    assert.deepEqual(types, ["enter", "message"]);
  } finally {
    child.kill();
    view.close();
  }
});

// For a git URL, npm packs the repository's root in just this way.
test("the repository installs as the same client", PATIENCE, async () => {
  const manifest = (path) => JSON.parse(readFileSync(shipped(path), "utf8"));
  assert.equal(manifest("package.json").version, manifest("client-js/package.json").version);

  const other = scratch();
  const whole = await run("npm", "pack", "--silent", "--pack-destination", other, shipped("."));
  await install("--prefix", other, join(other, whole.trim()));
  const script = join(other, "whoami.mjs");
  writeFileSync(
    script,
    `import { Keyquay } from "keyquay"; console.log(await new Keyquay("${node.url}").whoami());`,
  );
  assert.equal(await run("node", script), "127.0.0.1\n");
});

test("a Vite project with strict types builds, and runs in Chromium", PATIENCE, async (t) => {
  write("index.html", '<script type="module" src="/main.ts"></script>');
  write(
    "main.ts",
    `import { Keyquay, KeyquayError, type ErrorCode, type Room } from "keyquay";
    const quay = new Keyquay("${node.url}").encrypted("a secret that only this test has");
    const room: Room = await quay.enterRoom("vite", { state: { name: "Vite" } });
    await quay.put("colors", new TextEncoder().encode("red"), { ttl: 60 });
    const code: ErrorCode | undefined = await quay.put("colors", "x".repeat(7000)).then(
      () => undefined,
      (error: unknown) => (error instanceof KeyquayError ? error.code : undefined),
    );
    for await (const event of quay.watch("colors")) {
      if (event.type === "put") document.title = [event.entry.value, room.members.size, code].join();
    }
    // @ts-expect-error: the types are real ones, and know that a remove needs a secret.
    await quay.remove("colors", "red", {});`,
  );
  // The manual's examples must pass too. After the first, each goes on from its client.
  const [first, ...rest] = examples("docs/js-client.md").map((code) =>
    code.replace(/^import .*/gm, ""),
  );
  const imports =
    'import { ClaimedError, Keyquay, KeyquayError, SigningKey, randomSecret } from "keyquay";';
  write("manual.ts", [imports, first, ...rest.map((code) => `{\n${code}}`)].join("\n"));
  write("readme.ts", examples("client-js/README.md")[0]);
  const files = ["main.ts", "manual.ts", "readme.ts"];
  const compilerOptions = {
    ...{ strict: true, exactOptionalPropertyTypes: true, skipLibCheck: false, noEmit: true },
    ...{ target: "es2022", module: "esnext", moduleResolution: "bundler", types: [] },
  };
  write("tsconfig.json", JSON.stringify({ compilerOptions, files }));
  await run(shipped("node_modules/.bin/tsc"));
  await run(shipped("node_modules/.bin/vite"), "build");

  const browser = await launch();
  t.after(() => browser.close());
  const page = await browser.newPage();
  await page.goto(`${await site(join(project, "dist"))}/index.html`);
  await page.waitForFunction(() => document.title, null, PATIENCE);
  assert.equal(await page.title(), "red,1,too_large");
});
