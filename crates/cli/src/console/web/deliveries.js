// The panel that shows how a task's webhooks are doing.

/** @import { Agent } from "./a2a.js" */
/** @import { Delivery } from "./types.js" */
/** @import { Tone } from "./widgets.js" */
import { DELIVERIES } from "./a2a.js";
import { fill, h } from "./dom.js";
import { count, dateOf, reasonOf } from "./format.js";
import { poll } from "./pace.js";
import { badge, panel } from "./widgets.js";

/** @type {Record<string, [string, Tone]>} */
const STATES = {
  delivered: ["Delivered", "good"],
  delivering: ["Delivering", "busy"],
  retrying: ["Retrying", "warn"],
  "given-up": ["Given up", "bad"],
};

/** @param {Delivery} delivery */
function deliveryItem({ origin, state, behind, failingSince }) {
  const notes = [
    behind > 0 && `${count(behind, "event")} behind`,
    failingSince && `failing since ${dateOf(failingSince)}`,
  ];
  const mark = badge(...(STATES[state] ?? [state, "plain"]));
  return h(
    "li",
    {},
    h("div", { class: "row apart" }, h("code", {}, origin), mark),
    h("small", {}, notes.filter(Boolean).join(", ")),
  );
}

/** @param {Agent} agent @param {string} id @param {() => boolean} ended @param {AbortSignal} signal */
export async function deliveriesPanel(agent, id, ended, signal) {
  if (!agent.has(DELIVERIES)) return null;
  const content = h("div");
  let settled = false;
  async function refresh() {
    if (settled) return;
    try {
      const over = ended();
      /** @type {Delivery[]} */
      const all = await agent.call("tasks/deliveries", { id }, signal, [DELIVERIES]);
      settled = over && all.every(({ state }) => state === "delivered" || state === "given-up");
      fill(
        content,
        all.length > 0
          ? h("ul", { class: "items" }, all.map(deliveryItem))
          : h("p", { class: "muted" }, "This task has none."),
      );
    } catch (error) {
      fill(content, h("p", { class: "muted" }, reasonOf(error)));
    }
  }
  await refresh();
  poll(2000, signal, refresh);
  return panel("Webhooks", content);
}
