// The chat view: a conversation, and its wire beside it.

/** @import { Task, Visit } from "./types.js" */
import { Agent } from "./a2a.js";
import { Conversation } from "./conversation.js";
import { h } from "./dom.js";
import { avatar } from "./entry.js";
import { icon } from "./icons.js";
import { latest } from "./pace.js";
import { href, remember } from "./route.js";
import { button, crumbs, heading } from "./widgets.js";
import { Wire } from "./wire.js";

/**
 * The last chat stays open behind other views, so that a look at its task loses nothing.
 * @type {ReturnType<typeof build> | null}
 */
let kept = null;
const nextChat = latest(new AbortController().signal);

export function endChat() {
  kept = null;
  return nextChat();
}

/** Keeps a scroller at its end as it grows, unless the reader has scrolled up. @param {HTMLElement} scroller */
function pin(scroller) {
  let [pinned, top] = [true, 0];
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    pinned = atEnd || (pinned && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  });
  // Opening a disclosure grows it too, and that should stay in sight.
  scroller.addEventListener("click", (event) => {
    if (event.target instanceof Element && event.target.closest("summary")) pinned = false;
  });
  const observer = new ResizeObserver(() => pinned && scroller.scrollTo(0, scroller.scrollHeight));
  for (const element of [scroller, ...scroller.children]) observer.observe(element);
  return () => {
    pinned = true;
  };
}

/** @param {Conversation} conversation */
function welcome({ agent, composer }) {
  const examples = (agent.card.skills ?? []).flatMap(({ id, examples = [] }) =>
    examples.map((text) => ({ skill: id, text })),
  );
  const buttons = examples.slice(0, 4).map(({ skill, text }) => {
    function onclick() {
      composer.write({ text, skill, files: [] });
      composer.element.querySelector("textarea")?.focus();
    }
    return h("button", { class: "example", onclick }, icon("chat"), h("span", { dir: "auto" }, text));
  });
  const notes = [
    !agent.streams && "This agent does not stream, so its tasks are polled.",
    agent.requiredExtensions.length > 0 &&
      `Calls activate the extensions that it requires: ${agent.requiredExtensions.join(", ")}`,
  ];
  return h(
    "div",
    { class: "welcome" },
    avatar(agent.card.name),
    h("p", { dir: "auto" }, agent.card.description),
    buttons,
    notes.map((note) => note && h("small", {}, note)),
  );
}

/** @param {Agent} agent */
function build(agent) {
  const conversation = new Conversation(agent, endChat());
  const wire = new Wire();
  agent.wire = wire;
  const address = () => href(["chat", agent.name], { task: conversation.story?.id });
  const scroller = h(
    "div",
    { class: "scroller", tabindex: 0, role: "region", "aria-label": "Conversation" },
    conversation.transcript,
    welcome(conversation),
  );
  const talk = h("div", { class: "talk" }, scroller, conversation.problem, conversation.composer.element);
  const panes = h("div", { class: "panes" }, talk, wire.element);

  /** @param {boolean} shown */
  function showWire(shown) {
    toggle.ariaPressed = String(shown);
    wire.element.hidden = !shown;
  }
  const toggle = button("Wire", () => showWire(Boolean(wire.element.hidden)));
  showWire(matchMedia("(min-width: 801px)").matches);

  function restart() {
    const fresh = build(agent);
    kept = fresh;
    element.replaceWith(fresh.element);
    remember(fresh.address());
    fresh.element.querySelector("textarea")?.focus();
  }
  const above = crumbs(["Catalog", "#/"], [agent.card.name, href(["agents", agent.name])]);
  const actions = [toggle, button("New chat", restart)];
  const element = h("div", { class: "chat" }, heading(`Chat with ${agent.card.name}`, { above, actions }), panes);

  const pins = [pin(scroller), pin(wire.scroller)];
  conversation.onchange = () => {
    for (const again of pins) again();
    if (element.isConnected) remember(address());
  };
  return { element, conversation, address };
}

/**
 * A task, after the latest others of its context where the caller may list those.
 * @param {Agent} agent
 * @param {string} id
 * @param {AbortSignal} signal
 */
async function tasksUpTo(agent, id, signal) {
  const task = await agent.task(id, signal);
  const asked = { contextId: task.contextId, includeArtifacts: true, pageSize: 20 };
  /** @type {Task[]} */
  const others = (await agent.call("ListTasks", asked, signal).catch(() => null))?.tasks ?? [];
  return [...others.filter((own) => own.id < id).sort((one, other) => (one.id < other.id ? -1 : 1)), task];
}

/** @param {Visit} visit */
export async function chatView({ path, query, signal }) {
  const [name, task] = [path[1], query.get("task")];
  if (kept?.conversation.agent.name === name && (!task || task === kept.conversation.story?.id) && !query.has("text")) {
    kept.conversation.refresh();
  } else {
    const agent = await Agent.named(name, signal);
    agent.card = await agent.fullCard(signal);
    const tasks = task ? await tasksUpTo(agent, task, signal) : [];
    signal.throwIfAborted();
    const fresh = build(agent);
    kept = fresh;
    fresh.conversation.resume(tasks);
    // A link only fills in the message: sending it is the user's own act.
    fresh.conversation.composer.write({ text: query.get("text") ?? "", skill: query.get("skill") ?? "", files: [] });
  }
  remember(kept.address());
  return kept.element;
}
