// The activity view: each agent's rate of calls, errors and latency.

/** @import { Span } from "./chart.js" */
/** @import { Activity, Sample, Visit } from "./types.js" */
import { chart } from "./chart.js";
import { h, refill } from "./dom.js";
import { count, duration, rounded } from "./format.js";
import { json } from "./http.js";
import { poll } from "./pace.js";
import { href, remember } from "./route.js";
import { empty, heading, report, switcher } from "./widgets.js";

const BUCKETS = 60;
/** Each range's minutes, and those between the marks of its axis. */
const RANGES = new Map([
  ["5 min", [5, 1]],
  ["15 min", [15, 5]],
  ["1 hour", [60, 15]],
]);

/** @param {Sample[]} samples @param {"calls" | "errors" | "failedTasks"} key */
const sum = (samples, key) => samples.reduce((total, sample) => total + sample[key], 0);

/**
 * Percentiles cannot be merged exactly, so this is the steps' mean, weighted by calls.
 * @param {Sample[]} samples
 * @param {"p50" | "p95"} key
 */
function latency(samples, key) {
  const calls = sum(samples, "calls");
  return calls > 0
    ? (1000 * samples.reduce((total, sample) => total + (sample[key] ?? 0) * sample.calls, 0)) / calls
    : null;
}

/** @param {string} name @param {Sample[]} samples @param {Span} span */
function agentPanel(name, samples, span) {
  /** @type {Sample[][]} */
  const buckets = Array.from({ length: BUCKETS }, () => []);
  for (const sample of samples) buckets[Math.floor((sample.at - span.from) / span.bucket)]?.push(sample);
  const [p50, p95] = [latency(samples, "p50"), latency(samples, "p95")];
  const rate = buckets.map((own) => (sum(own, "calls") * 1000) / span.bucket);
  const charts = [
    chart(
      {
        title: "Calls a second",
        summary: count(sum(samples, "calls"), "call"),
        kind: "bars",
        series: [{ name: "Calls a second", tone: "first", values: rate }],
        least: 0.1,
        label: rounded,
      },
      span,
    ),
    chart(
      {
        title: "Errors",
        summary: `${count(sum(samples, "errors"), "error")}, ${count(sum(samples, "failedTasks"), "failed task")}`,
        kind: "bars",
        series: [
          { name: "Errors", tone: "bad", values: buckets.map((own) => sum(own, "errors")) },
          { name: "Failed tasks", tone: "third", values: buckets.map((own) => sum(own, "failedTasks")) },
        ],
        least: 2,
        label: rounded,
      },
      span,
    ),
    chart(
      {
        title: "Latency",
        summary: p50 === null || p95 === null ? "No calls" : `${duration(p50)} p50, ${duration(p95)} p95`,
        kind: "lines",
        series: [
          { name: "p95", tone: "second", values: buckets.map((own) => latency(own, "p95")) },
          { name: "p50", tone: "first", values: buckets.map((own) => latency(own, "p50")) },
        ],
        least: 1,
        label: duration,
      },
      span,
    ),
  ];
  const title = h("h2", {}, h("a", { href: href(["tasks"], { agent: name }), "data-key": name }, name));
  return h("section", { class: "panel", "aria-label": name }, title, h("div", { class: "charts" }, charts));
}

/** @param {Visit} visit */
export async function activityView({ query, signal }) {
  /** @type {Activity} */
  let activity = await json("api/activity", { signal });
  const [panels, problem] = [h("div", { class: "stack" }), h("div")];
  let range = query.get("range") ?? "";
  if (!RANGES.has(range)) range = "15 min";

  function draw() {
    const [minutes, tick] = RANGES.get(range) ?? [];
    const bucket = (minutes * 60_000) / BUCKETS;
    const from = (Math.floor(activity.now / bucket) + 1 - BUCKETS) * bucket;
    const recent = Object.entries(activity.agents).map(([name, all]) => ({
      name,
      samples: all.filter(({ at }) => at >= from),
    }));
    const busy = recent.filter(({ samples }) => samples.length > 0);
    const quiet = recent.filter(({ samples }) => samples.length === 0).map(({ name }) => name);
    if (busy.length === 0) {
      return refill(
        panels,
        empty("pulse", "No calls in this time", "Charts appear a few seconds after an agent is called."),
      );
    }
    refill(
      panels,
      busy.map(({ name, samples }) =>
        agentPanel(name, samples, { from, bucket, buckets: BUCKETS, tick: tick * 60_000 }),
      ),
      quiet.length > 0 && h("p", { class: "muted" }, `No calls in this time: ${quiet.join(", ")}.`),
    );
  }

  /** @param {string} chosen */
  function choose(chosen) {
    if (chosen !== range) remember(href(["activity"], { range: chosen }));
    range = chosen;
    draw();
  }

  poll(activity.stepSeconds * 500, signal, async () => {
    try {
      activity = await json("api/activity", { signal });
      report(problem, null);
      draw();
    } catch (error) {
      report(problem, error);
    }
  });
  const actions = switcher("Time range", [...RANGES.keys()], choose, range);
  return h(
    "div",
    { class: "stack" },
    heading("Activity", { below: "The calls that this replica has served.", actions }),
    problem,
    panels,
  );
}
