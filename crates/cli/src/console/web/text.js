// Text that may grow by many small chunks, as Markdown or as it is.

import { add, h } from "./dom.js";
import { blocks } from "./markdown.js";
import { batched } from "./pace.js";

/** Past this many characters, a page would be too slow to use. */
export const LONGEST = 500_000;

export class TextView {
  /** What is not drawn for good yet. */
  #tail = "";
  /** The nodes that show the tail. @type {HTMLElement[]} */
  #open = [];
  #room = LONGEST;
  #stale = false;
  // A longer tail costs more to draw, so it is drawn less often.
  #soon = batched(
    () => this.flush(),
    () => 30 + this.#tail.length / 200,
  );

  /** @param {"markdown" | "verbatim" | "source"} kind */
  constructor(kind) {
    this.kind = kind;
    this.element = h("div", { class: kind, tabindex: kind === "source" && 0 });
  }

  /** @param {string} text */
  append(text) {
    if (this.#room < 0) return;
    this.#tail += text.slice(0, this.#room).replaceAll("\r", "");
    this.#room -= text.length;
    this.#stale = true;
    this.#soon();
  }

  flush() {
    if (!this.#stale) return;
    this.#stale = false;
    const lines = this.#tail.split("\n");
    const drawn = this.kind === "markdown" ? blocks(lines) : runs(lines);
    for (const element of this.#open) element.remove();
    add(
      this.element,
      drawn.map(({ element }) => element),
    );
    // A line that is still unfinished may yet join the block before its own, so two stay open.
    const open = drawn.slice(-2);
    this.#open = open.map(({ element }) => element);
    this.#tail = lines.slice(open[0]?.line ?? 0).join("\n");
    if (this.#room < 0) this.element.append(h("p", { class: "muted" }, "The rest is too long to show. Download it."));
  }
}

/** Lines in runs, so that the browser lays out only the last again. @param {string[]} lines */
function runs(lines) {
  const found = [];
  for (let line = 0; line < lines.length; line += 100) {
    const end = line + 100 < lines.length ? "\n" : "";
    found.push({ element: h("div", { dir: "auto" }, lines.slice(line, line + 100).join("\n") + end), line });
  }
  return found;
}
