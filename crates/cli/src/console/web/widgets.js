// The small pieces that several views share.

/** @import { Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
import { announce, fill, h } from "./dom.js";
import { reasonOf } from "./format.js";
import { icon } from "./icons.js";

/** @typedef {"plain" | "good" | "busy" | "warn" | "bad"} Tone */

/** @param {Child} label @param {Tone} tone */
export const badge = (label, tone = "plain") => h("span", { class: `badge ${tone}` }, label);

/** @param {string[]} names */
export function tags(names) {
  const items = names.map((name) => h("li", {}, name));
  return items.length > 0 && h("ul", { class: "tags" }, items);
}

/** @param {Child} label @param {() => unknown} onclick @param {string} kind */
export const button = (label, onclick, kind = "") =>
  h("button", { type: "button", class: `button ${kind}`, onclick }, label);

/**
 * A view's heading, which also names the tab.
 * @param {string} title
 * @param {{above?: Child, beside?: Child, below?: Child, actions?: Child}} around
 */
export function heading(title, { above, beside, below, actions } = {}) {
  const name = h("div", { class: "row" }, h("h1", { tabindex: -1, dir: "auto" }, title), beside);
  const lead = below && h("p", { class: "lead", dir: "auto" }, below);
  return h(
    "header",
    { class: "heading" },
    h("div", {}, above, name, lead),
    actions && h("div", { class: "row" }, actions),
  );
}

/** @param {[string, string][]} steps labels and addresses */
export function crumbs(...steps) {
  const links = steps.map(([label, href]) => h("a", { href }, label));
  return h("nav", { class: "crumbs", "aria-label": "Breadcrumbs" }, links);
}

/** @param {string} title @param {Child[]} children */
export const panel = (title, ...children) =>
  h("section", { class: "panel", "aria-label": title }, h("h2", {}, title), children);

/** Names and values, less those without a value. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return h(
    "dl",
    { class: "facts" },
    given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** @param {IconName} picture @param {string} title @param {Child[]} advice */
export function empty(picture, title, ...advice) {
  return h(
    "div",
    { class: "empty" },
    icon(picture),
    h("h2", {}, title),
    advice.map((own) => own && h("p", {}, own)),
  );
}

/** @param {Tone} tone @param {Child[]} children */
export function notice(tone, ...children) {
  const attributes = { class: `notice ${tone}`, role: tone === "bad" && "alert" };
  return h("div", attributes, tone !== "plain" && icon("alert"), h("div", {}, children));
}

/** @param {unknown} error */
export const failure = (error) => notice("bad", reasonOf(error));

/**
 * Shows an error in a place, or clears it. The same one is not announced again.
 * @param {Element} place
 * @param {unknown} error
 */
export function report(place, error) {
  if (!error || place.textContent !== reasonOf(error)) fill(place, error ? failure(error) : null);
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  const labelled = h("label", {}, h("span", {}, label), control);
  return h("div", { class: "field" }, labelled, hint && h("small", {}, hint));
}

/** @param {string} label @param {[string, string][]} options values and labels @param {string} value */
export function select(label, options, value) {
  const choices = options.map(([own, text]) => h("option", { value: own, selected: own === value }, text));
  return h("select", { "aria-label": label }, choices);
}

/**
 * Buttons of which one is pressed.
 * @param {string} label
 * @param {string[]} names
 * @param {(name: string) => void} choose
 * @param {string} first
 */
export function switcher(label, names, choose, first = names[0]) {
  const buttons = names.map((name) => h("button", { type: "button", onclick: () => press(name) }, name));
  /** @param {string} name */
  function press(name) {
    for (const own of buttons) own.ariaPressed = String(own.textContent === name);
    choose(name);
  }
  press(first);
  return h("div", { class: "switcher", role: "group", "aria-label": label }, buttons);
}

/** Source text, with a button that copies it. @param {string} text */
export function codeBlock(text) {
  const code = h("pre", { tabindex: 0 }, text);
  const copy = h("button", { type: "button", class: "button small copy", "aria-label": "Copy" }, icon("copy"));
  copy.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
      fill(copy, icon("check"));
      announce("Copied");
      setTimeout(() => fill(copy, icon("copy")), 1500);
    } catch {
      // Plain HTTP has no clipboard.
      getSelection()?.selectAllChildren(code);
      announce("Selected, for you to copy");
    }
  });
  return h("div", { class: "code" }, code, copy);
}

/** A disclosure whose content is built when it is first opened. @param {Child} summary @param {() => Child} content */
export function fold(summary, content) {
  const details = h("details", {}, h("summary", {}, summary));
  details.addEventListener("toggle", () => details.append(h("div", {}, content())), { once: true });
  return details;
}

/**
 * A form that runs `submit` once at a time, and shows why it failed above its last child.
 * @param {() => Promise<unknown>} submit @param {Child[]} children
 */
export function form(submit, ...children) {
  const problem = h("div");
  const element = h("form", { class: "stack" }, children.slice(0, -1), problem, children.slice(-1));
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    report(problem, null);
    await submit().catch((error) => report(problem, error));
    element.ariaBusy = null;
  });
  return element;
}

/**
 * A modal form, which closes once `submit` succeeds or the user leaves the view.
 * @param {string} title @param {string} verb @param {() => Promise<unknown>} submit @param {Child[]} children
 */
export function ask(title, verb, submit, ...children) {
  const dialog = h("dialog", { "aria-label": title });
  dialog.addEventListener("close", () => dialog.remove());
  const go = h("button", { class: "button primary" }, verb);
  const buttons = h(
    "div",
    { class: "row end" },
    button("Cancel", () => dialog.close()),
    go,
  );
  dialog.append(form(() => submit().then(() => dialog.close()), h("h2", {}, title), children, buttons));
  document.querySelector("main")?.append(dialog);
  dialog.showModal();
}

/** @param {string} summary @param {(() => unknown) | null} back @param {(() => unknown) | null} on */
export function pager(summary, back, on) {
  /** Not `disabled`, which would drop the focus. @param {string} label @param {(() => unknown) | null} onclick */
  const step = (label, onclick) =>
    h("button", { class: "button small", "data-key": label, "aria-disabled": String(!onclick), onclick }, label);
  const steps = (back || on) && h("div", { class: "row" }, step("Previous", back), step("Next", on));
  return h("div", { class: "pager" }, h("span", {}, summary), steps);
}
