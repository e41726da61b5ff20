/** Lines over time, with a legend that reads out the latest sample or the one pointed at. */

import { byId, html, svg } from "./dom.js";
import { update } from "./update.js";

/** @import { Sample } from "./api.js" */
/** @typedef {{name: string, tone: string, of: (sample: Sample) => number | null}} Series */

const MARGIN = { left: 52, top: 8, bottom: 20 };
const SHORTEST_SPAN_SECS = 60;
const TICK_STEPS_SECS = [15, 30, 60, 120, 300, 600];
const TICK_WIDTH = 90;

export class Chart {
  /** @type {Sample[]} */
  #history = [];
  /** @type {number | null} */
  #pointerX = null;

  /**
   * @param {string} id of the drawing; the legend's has `-legend` after it
   * @param {(value: number) => string} format
   * @param {Series[]} series
   */
  constructor(id, format, series) {
    this.id = id;
    this.format = format;
    this.series = series;
    const drawing = byId(id);
    new ResizeObserver(() => this.draw()).observe(drawing);
    drawing.addEventListener("pointermove", ({ clientX }) => {
      this.#pointerX = clientX - drawing.getBoundingClientRect().left;
      this.draw();
    });
    drawing.addEventListener("pointerleave", () => {
      this.#pointerX = null;
      this.draw();
    });
  }

  /** @param {Sample[]} history oldest first */
  draw(history = this.#history) {
    this.#history = history;
    const { width, height } = byId(this.id).getBoundingClientRect();
    const end = history.at(-1)?.at ?? Date.now() / 1000;
    const span = Math.max(SHORTEST_SPAN_SECS, end - (history[0]?.at ?? end));
    const values = this.series.flatMap(({ of }) => history.map((sample) => of(sample) ?? 0));
    const ceiling = roundUp(Math.max(...values, 0) || 1);
    const floor = height - MARGIN.bottom;
    /** @type {Scales} */
    const scales = {
      x: (at) => width - ((end - at) / span) * (width - MARGIN.left),
      y: (value) => floor - (value / ceiling) * (floor - MARGIN.top),
    };

    const pointerX = this.#pointerX;
    /** @param {Sample} sample */
    const distance = ({ at }) => Math.abs(scales.x(at) - (pointerX ?? width));
    const chosen = history.toSorted((a, b) => distance(a) - distance(b)).at(0);
    const pointed = pointerX === null ? undefined : chosen;

    update(
      this.id,
      ...[0, ceiling / 2, ceiling].flatMap((value) => [
        svg("path", { class: "rule", d: `M${MARGIN.left} ${scales.y(value)}H${width}` }),
        caption(MARGIN.left - 8, scales.y(value) + 4, "end", value ? this.format(value) : "0"),
      ]),
      ...ticks(end, span, width).map(({ at, text }) => {
        return caption(scales.x(at), height - 2, "middle", text);
      }),
      ...this.series.toReversed().flatMap((series) => trace(series, history, scales)),
      pointed ? svg("path", { class: "cursor", d: `M${scales.x(pointed.at)} 0V${floor}` }) : "",
    );
    const readings = this.series.map(({ name, tone, of }) => {
      const value = chosen ? of(chosen) : null;
      return html("li", tone, `${name} `, html("b", "", value === null ? "–" : this.format(value)));
    });
    update(`${this.id}-legend`, pointed ? html("li", "", clock(pointed.at)) : "", ...readings);
  }
}

/** @typedef {Record<"x" | "y", (value: number) => number>} Scales */

/**
 * A series as unbroken runs, since a sample may have no value. One that stays at zero is left out.
 * @param {Series} series
 * @param {Sample[]} history
 * @param {Scales} scales
 */
function trace({ tone, of }, history, { x, y }) {
  if (!history.some(of)) return [];
  /** @type {number[][][]} */
  const runs = [[]];
  for (const sample of history) {
    const value = of(sample);
    if (value === null) runs.push([]);
    else runs[runs.length - 1].push([x(sample.at), y(value)]);
  }
  return runs.filter((run) => run.length).flatMap((run) => {
    // The step of no length draws a lone sample as a dot.
    const line = `M${run.join(" ")}h0`;
    return [
      svg("path", { class: `area ${tone}`, d: `${line}V${y(0)}H${run[0][0]}Z` }),
      svg("path", { class: `line ${tone}`, d: line }),
    ];
  });
}

/**
 * Round times of day, as many as fit, clear of the right edge.
 * @param {number} end
 * @param {number} span
 * @param {number} width
 */
function ticks(end, span, width) {
  const least = (span * TICK_WIDTH) / Math.max(width - MARGIN.left, TICK_WIDTH);
  const step = TICK_STEPS_SECS.find((step) => step >= least) ?? span;
  const found = [];
  for (let at = Math.ceil((end - span) / step) * step; at < end - least / 4; at += step) {
    found.push({ at, text: step < 60 ? clock(at) : clock(at).slice(0, 5) });
  }
  return found;
}

/** @param {number} at in Unix seconds */
function clock(at) {
  return new Date(1000 * at).toLocaleTimeString("en-GB");
}

/**
 * @param {number} x
 * @param {number} y
 * @param {string} anchor
 * @param {string} text
 */
function caption(x, y, anchor, text) {
  return svg("text", { x, y, "text-anchor": anchor }, text);
}

/**
 * The next number up that is round, and whose half is too.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}
