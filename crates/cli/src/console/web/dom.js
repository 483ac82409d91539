// Builds DOM nodes. Strings always become text nodes, so nothing that is passed here is ever parsed as markup.

/** @typedef {Node | string | false | null | undefined | Child[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/** @param {ParentNode} parent @param {Child[]} children */
export function add(parent, ...children) {
  for (const child of children) {
    if (Array.isArray(child)) for (const own of child) add(parent, own);
    else if (child) parent.append(child);
  }
}

/** Replaces a node's children. @param {ParentNode} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren();
  add(parent, children);
}

/** As `fill`, but the focus moves to the new element with the same `data-key`. @type {typeof fill} */
export function refill(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  fill(parent, children);
  const heir = key && parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  add(element, children);
  return element;
}

/**
 * An HTML element. A function under `onNAME` listens to that event.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** A link to an address that somebody else chose, or only its label. @param {string} url @param {Child} label */
export function outsideLink(url, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(url)) return h("span", {}, label);
  return h("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer nofollow" }, label);
}

/** Tells a screen reader. @param {string} text */
export function announce(text) {
  document.getElementById("announcer")?.replaceChildren(text);
}
