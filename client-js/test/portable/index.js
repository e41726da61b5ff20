// The scenarios that run on every platform, each in the clear and, where it can be, encrypted.

import claims from "./claims.js";
import keys from "./keys.js";
import namespaces from "./namespaces.js";
import rooms from "./rooms.js";
import unencrypted from "./unencrypted.js";

const SHARED = "a secret that only these tests share";

/** Runs them all at once, since they mostly wait. Gives each name with its failure, if any. */
export async function runAll(module, [first, second]) {
  const open = { alice: new module.Keyquay(first), bob: new module.Keyquay(second) };
  const encrypted = { alice: open.alice.encrypted(SHARED), bob: open.bob.encrypted(SHARED) };
  const run = (scenarios, clients, suffix) =>
    Object.entries(scenarios).map(async ([name, scenario]) => {
      let timer;
      const late = new Promise(
        (_, reject) => (timer = setTimeout(reject, 90_000, "it never ended")),
      );
      const outcome = Promise.race([
        scenario({ ...module, ...clients, key: module.randomSecret() }),
        late,
      ]);
      const failure = await outcome.catch((error) => error.stack ?? error);
      clearTimeout(timer);
      return [name + suffix, failure];
    });
  const common = { ...keys, ...claims, ...rooms };
  return Promise.all([
    ...run({ ...common, ...namespaces, ...unencrypted }, open, ""),
    ...run(common, encrypted, ", encrypted"),
  ]);
}
