// Assertions that a browser has too.

const PATIENCE_MS = 60_000;

const spell = (value) =>
  JSON.stringify(value, (_, part) =>
    part instanceof Map || ArrayBuffer.isView(part) ? [...part] : part,
  );

export function same(actual, expected) {
  if (spell(actual) !== spell(expected))
    throw new Error(`${spell(actual)} is not ${spell(expected)}`);
}

/** Gives the error with which `promise` must fail. */
export async function fails(promise, code) {
  const error = await promise.then(
    () => ({ code: "a success" }),
    (error) => error,
  );
  if (error.code !== code && error.name !== code)
    throw new Error(`${error.code} (${error}) is not ${code}`);
  return error;
}

export async function eventually(what, check) {
  for (const start = performance.now(); performance.now() - start < PATIENCE_MS;) {
    const found = await check();
    if (found) return found;
    await new Promise((resolve) => setTimeout(resolve, 25));
  }
  throw new Error(`gave up waiting: ${what}`);
}

export async function all(items) {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

export const values = (entries) => entries.map(({ value }) => value);

/** The next events of a watch, in words. */
export async function told(watch, count) {
  const words = [];
  while (words.length < count) {
    const { type, entry } = (await watch.next()).value;
    words.push(entry ? `${type} ${entry.value}` : type);
  }
  return words;
}

/** The next events of a room. */
export async function heard(room, count) {
  const events = [];
  for await (const event of room) if (events.push(event) === count) break;
  return events;
}
