// Draws a chart over time. Positions are percentages, so that it fits any width while its text keeps one size.

import { h, svg } from "./dom.js";
import { minuteOf, secondOf } from "./format.js";

const [TOP, HEIGHT] = [8, 96];

/** @typedef {{name: string, tone: string, values: (number | null)[]}} Series */
/** @typedef {{from: number, bucket: number, buckets: number, tick: number}} Span times in ms */

/** The least round number whose half is round too, and that is at least `value`. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/** Bars, each series on top of the one before. @param {Series[]} series @param {number} most */
function bars(series, most) {
  return series.map(({ tone, values }, layer) =>
    values.map((value, index) => {
      if (!value) return null;
      const below = series.slice(0, layer).reduce((sum, own) => sum + (own.values[index] ?? 0), 0);
      const height = Math.max(value / most, 0.015);
      return svg("rect", { class: tone, x: index + 0.12, width: 0.76, y: 1 - below / most - height, height });
    }),
  );
}

/** Lines that break where there is no value. A lone value is a dot. @param {Series[]} series @param {number} most */
function lines(series, most) {
  return series.map(({ tone, values }) => {
    /** @param {number} index */
    const has = (index) => typeof values[index] === "number";
    const points = values.map((value, index) => `${index + 0.5} ${1 - (value ?? 0) / most}`);
    const line = points.map((point, index) => (has(index) ? `${has(index - 1) ? "L" : "M"}${point}` : ""));
    const dots = points.map((point, index) =>
      has(index) && !has(index - 1) && !has(index + 1) ? `M${point}h0.01` : "",
    );
    return [svg("path", { class: tone, d: line.join("") }), svg("path", { class: `dots ${tone}`, d: dots.join("") })];
  });
}

/**
 * @param {{title: string, summary: string, kind: "bars" | "lines", series: Series[], least: number,
 *   label: (value: number) => string}} chart `least` is the lowest that the axis may end at
 * @param {Span} span
 */
export function chart({ title, summary, kind, series, least, label }, { from, bucket, buckets, tick }) {
  const columns = Array.from({ length: buckets }, (_, index) => series.map(({ values }) => values[index] ?? 0));
  const peaks = columns.map((own) => (kind === "bars" ? own.reduce((sum, value) => sum + value) : Math.max(...own)));
  const most = roundUp(Math.max(least, ...peaks));
  const levels = [0, 0.5, 1].map((share) => {
    const y = TOP + HEIGHT * (1 - share);
    const text = svg("text", { x: -8, y: y + 4, "text-anchor": "end" }, share ? label(most * share) : "0");
    return [svg("line", { x1: 0, x2: "100%", y1: y, y2: y }), text];
  });
  const times = [];
  for (let at = Math.ceil(from / tick) * tick; at <= from + bucket * buckets; at += tick) {
    const x = `${(100 * (at - from)) / (bucket * buckets)}%`;
    times.push(svg("line", { x1: x, x2: x, y1: TOP + HEIGHT, y2: TOP + HEIGHT + 4 }));
    times.push(svg("text", { x, y: TOP + HEIGHT + 18, "text-anchor": "middle" }, minuteOf(at)));
  }
  const tips = columns.map((_, index) => {
    const said = series.map(({ name, values }) => `${name}: ${values[index] === null ? "none" : label(values[index])}`);
    const tip = svg("title", {}, [secondOf(from + index * bucket), ...said].join("\n"));
    return svg("rect", { class: "tip", x: index, width: 1, y: 0, height: 1 }, tip);
  });
  const frame = { y: TOP, height: HEIGHT, viewBox: `0 0 ${buckets} 1`, preserveAspectRatio: "none" };
  const plot = svg("svg", frame, kind === "bars" ? bars(series, most) : lines(series, most), tips);
  const described = { role: "img", "aria-label": `${title}: ${summary}`, height: TOP + HEIGHT + 24 };
  const legend = series.length > 1 && series.map(({ name, tone }) => h("small", { class: `key ${tone}` }, name));
  return h(
    "figure",
    { class: "chart" },
    h(
      "figcaption",
      {},
      h("div", { class: "row" }, h("h3", {}, title), h("span", { class: "spring" }), legend),
      h("p", {}, summary),
    ),
    h("div", { class: "plot" }, svg("svg", described, levels, times, plot)),
  );
}
