// The tasks view: a filtered list that keeps itself up to date.

/** @import { Cursor, Row } from "./listing.js" */
/** @import { Visit } from "./types.js" */
import { Agent } from "./a2a.js";
import { timeOfId } from "./bytes.js";
import { h, refill } from "./dom.js";
import { ago, count, dateOf, duration, reasonOf, shortId } from "./format.js";
import { listTasks, PAGE } from "./listing.js";
import { latest, pause, poll } from "./pace.js";
import { hostedNames } from "./registry.js";
import { href, remember } from "./route.js";
import { AUTH_REQUIRED, hasEnded, STATES, stateBadge } from "./states.js";
import { empty, heading, pager, report, select } from "./widgets.js";

/** @param {Row} row */
function taskRow({ agent, task, request }) {
  const { state, timestamp } = task.status;
  const began = timeOfId(task.id);
  const took = began && timestamp && hasEnded(state) ? duration(Math.max(0, Date.parse(timestamp) - began)) : "";
  const open = { href: href(["tasks", agent.name, task.id]), "data-key": task.id, dir: "auto" };
  const context = {
    href: href(["tasks"], { agent: agent.name, context: task.contextId }),
    "data-key": `in ${task.id}`,
  };
  return h(
    "tr",
    {},
    h("td", { class: "request" }, h("a", open, request || `Task ${shortId(task.id)}`)),
    h("td", {}, stateBadge(state)),
    h("td", {}, agent.name),
    h("td", { class: "wide" }, h("a", context, h("code", {}, shortId(task.contextId)))),
    h("td", { class: "wide right muted" }, took),
    h(
      "td",
      { class: "right muted" },
      timestamp && h("time", { datetime: timestamp, title: dateOf(timestamp) }, ago(timestamp)),
    ),
  );
}

/** @param {Row[]} rows */
function taskTable(rows) {
  const kinds = { Request: "", State: "", Agent: "", Context: "", Took: "right", Updated: "right" };
  const head = Object.entries(kinds).map(([name, kind]) => h("th", { scope: "col", class: kind }, name));
  return h(
    "table",
    { class: "tasks", "aria-label": "Tasks" },
    h("thead", {}, h("tr", {}, head)),
    h("tbody", {}, rows.map(taskRow)),
  );
}

/** @param {Visit} visit */
export async function tasksView({ session, query, signal }) {
  const asked = query.get("agent") ?? "";
  const hosted = await hostedNames(signal);
  const names = [...new Set([...hosted, asked])].filter(Boolean);
  /** @type {Map<string, Agent>} */
  const agents = new Map();
  /** @type {[string, string][][]} */
  const [agentOptions, stateOptions] = [
    names.map((name) => [name, name]),
    [...STATES].map(([state, { label }]) => [state, label]),
  ];
  const agent = select("Agent", [["", "All agents"], ...agentOptions], asked);
  const state = select("State", [["", "All states"], ...stateOptions], query.get("state") ?? "");
  const context = h("input", {
    type: "search",
    "aria-label": "Context",
    placeholder: "Context id",
    value: query.get("context"),
  });
  const live = h("input", { type: "checkbox", checked: true });
  const [results, problem] = [h("div"), h("div")];
  const requests = new Map();
  const nextList = latest(signal);

  /** Only a card says which extensions a call has to activate. @param {AbortSignal} own @returns {Promise<Cursor>} */
  async function firstPage(own) {
    const chosen = agent.value ? [agent.value] : hosted;
    const found = await Promise.all(chosen.map((name) => agents.get(name) ?? Agent.named(name, own)));
    for (const one of found) agents.set(one.name, one);
    return new Map(found.map((one) => [one, ""]));
  }

  /**
   * @param {Cursor[]} cursors those of the pages after the first, up to this one
   * @param {number} total
   * @param {number} delay
   */
  async function show(cursors = [], total = 0, delay = 0) {
    const own = nextList();
    if (delay) await pause(delay, own);
    if (own.aborted) return;
    const filter = { status: state.value || undefined, contextId: context.value.trim() || undefined };
    remember(href(["tasks"], { agent: agent.value, state: filter.status, context: filter.contextId }));
    const nothing =
      filter.status || filter.contextId
        ? empty("search", "No task matches", "Try another state, or clear the context.")
        : empty("list", "No tasks yet", [
            "Pick an agent in the ",
            h("a", { href: "#/" }, "catalog"),
            " and send it a message.",
          ]);
    let drawn = "";
    /** @type {(() => Promise<Cursor>) | null} */
    let next = null;

    async function turn() {
      try {
        if (next) await show([...cursors, await next()], total);
      } catch (error) {
        if (!own.aborted) report(problem, error);
      }
    }

    async function refresh() {
      try {
        const page = await listTasks(cursors.at(-1) ?? (await firstPage(own)), filter, requests, own);
        const [failed] = page.failures;
        const whose = page.failures
          .map((failure) => failure.agent.name)
          .sort()
          .join(", ");
        report(problem, failed && `The tasks of ${whose} cannot be listed. ${reasonOf(failed.error)}`);
        if (failed && page.rows.length === 0) return drawn || refill(results);
        next = page.next;
        if (cursors.length === 0) total = page.total;
        const first = cursors.length * PAGE;
        const range = first || next ? `${first + 1}–${first + page.rows.length} of ` : "";
        const pages = pager(
          range + count(total, "task"),
          first ? () => show(cursors.slice(0, -1), total) : null,
          next && turn,
        );
        const content = h("div", {}, page.rows.length > 0 || first ? [taskTable(page.rows), pages] : nothing);
        // Drawing the same again would drop the reader's selection.
        const now = page.rows.map(({ task }) => task.id).join() + content.textContent;
        if (now !== drawn) refill(results, content);
        drawn = now;
      } catch (error) {
        if (!own.aborted) report(problem, error);
      }
    }
    await refresh();
    poll(2000, own, async () => live.checked && refresh());
  }

  for (const control of [agent, state]) control.addEventListener("change", () => show());
  context.addEventListener("input", () => show([], 0, 250));
  await show();
  const others = session.scopes.includes("approve") ? ", and anybody's that await approval" : "";
  const below = session.scopes.includes("operator")
    ? "Every caller's tasks, the latest first."
    : `Your tasks${others}.`;
  // An approver is shown other callers' tasks only under this state.
  const awaiting = h("a", { class: "button", href: href(["tasks"], { state: AUTH_REQUIRED }) }, "Awaiting approval");
  return h(
    "div",
    { class: "stack" },
    heading("Tasks", { below, actions: session.scopes.includes("approve") && awaiting }),
    h(
      "div",
      { class: "row filters" },
      agent,
      state,
      context,
      h("span", { class: "spring" }),
      h("label", { class: "row tight" }, live, "Live"),
    ),
    problem,
    results,
  );
}
