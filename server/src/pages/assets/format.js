/** Numbers as people read them. */

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });
const SHORT = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/** @param {number} value */
export const whole = (value) => WHOLE.format(value);

/** @param {number} value */
export const rough = (value) => ROUGH.format(value);

/** @param {number} fraction */
export const percent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

/**
 * In whole percent, and never rounded to none or to all.
 * @param {number} fraction
 */
export function share(fraction) {
  const isPartial = fraction > 1e-6 && fraction < 1 - 1e-6;
  const rounded = Math.round(100 * fraction);
  return `${isPartial ? Math.min(99, Math.max(1, rounded)) : rounded}%`;
}

/** @param {number} ms */
export const latency = (ms) =>
  ms < 1000 ? `${rough(+ms.toFixed(3))} ms` : `${rough(ms / 1000)} s`;

/** @param {string} id */
export const shortId = (id) => id.slice(0, 8);

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.max(
    0,
    units.findLastIndex((_, index) => bytes >= 1024 ** index),
  );
  return `${SHORT.format(bytes / 1024 ** power)} ${units[power]}`;
}

/**
 * In the largest unit of which there are at least two, rounded down.
 * @param {number} seconds
 */
export function duration(seconds) {
  const units = Object.entries({ day: 86_400, hour: 3600, minute: 60 });
  const fits = units.find(([, length]) => seconds >= 2 * length || seconds === length);
  const [unit, length] = fits ?? ["second", 1];
  return counted(Math.floor(Math.max(0, seconds) / length), unit);
}

/**
 * To the second, as in "1 hour 30 minutes".
 * @param {number} seconds
 */
export function exactDuration(seconds) {
  const counts = {
    day: seconds / 86_400,
    hour: (seconds / 3600) % 24,
    minute: (seconds / 60) % 60,
    second: seconds % 60,
  };
  const parts = Object.entries(counts).filter(([, count]) => count >= 1);
  return (
    parts.map(([unit, count]) => counted(Math.floor(count), unit)).join(" ") || "under a second"
  );
}

/**
 * The reader's own time after so many seconds, with the date unless that is today.
 * @param {number} seconds
 */
export function timeAhead(seconds) {
  const then = new Date(Date.now() + 1000 * seconds);
  const isToday = then.toDateString() === new Date().toDateString();
  return then.toLocaleString([], {
    dateStyle: isToday ? undefined : "medium",
    timeStyle: "medium",
  });
}
