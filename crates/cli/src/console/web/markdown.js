// Markdown's blocks: paragraphs, headings, code, quotes, lists and tables. HTML in the source stays text.

import { h } from "./dom.js";
import { inline } from "./inline.js";

const DEEPEST = 6;
const WIDEST = 64;
/** A longer list goes on as another block, so that a stream draws only its end again. */
const LONGEST_LIST = 100;
const FENCE = /^ {0,3}(`{3,}(?=[^`]{0,80}$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) /;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(?:[-*+]|(\d{1,9})[.)]) /;

/** @param {string} line */
const isBlank = (line) => line.trim() === "";
/** @param {string} line */
const isRule = (line) => line.length < 200 && /^([-*_])\1\1+$/.test(line.replace(/\s/g, ""));
/** @param {string} line */
const cellsOf = (line) =>
  line
    .trim()
    .replace(/^\||\|$/g, "")
    .split(/(?<!\\)\|/)
    .map((cell) => cell.trim());

/** @param {string[]} lines @param {number} at */
function beginsTable(lines, at) {
  const under = lines[at + 1];
  return lines[at].includes("|") && under?.includes("|") && cellsOf(under).every((cell) => /^:?-+:?$/.test(cell));
}

/** @param {string[]} lines @param {number} from @param {(line: string, at: number) => unknown} test */
function firstWhere(lines, from, test) {
  let at = from;
  while (at < lines.length && !test(lines[at], at)) at++;
  return at;
}

/** @typedef {[HTMLElement, number]} Read a block, and the line after it */

/** @param {string[]} lines @param {number} at @returns {Read} */
function table(lines, at) {
  const end = firstWhere(lines, at + 2, (line) => !line.includes("|"));
  const sides = cellsOf(lines[at + 1]).map((cell) => cell.endsWith(":") && (cell[0] === ":" ? "centre" : "right"));
  /** @param {"th" | "td"} tag @param {string} line */
  function row(tag, line) {
    const cells = cellsOf(line).slice(0, Math.min(sides.length, WIDEST));
    return h(
      "tr",
      {},
      cells.map((cell, column) => h(tag, { class: sides[column] }, inline(cell))),
    );
  }
  const body = lines.slice(at + 2, end).map((line) => row("td", line));
  const whole = h("table", {}, h("thead", {}, row("th", lines[at])), h("tbody", {}, body));
  return [h("div", { class: "scrolls" }, whole), end];
}

/** @param {string[]} lines @param {number} from @param {RegExpExecArray} first @param {number} depth @returns {Read} */
function list(lines, from, first, depth) {
  const element = first[2] ? h("ol", { start: first[2] }) : h("ul");
  for (let at = from, items = 0; ; items++) {
    if (items === LONGEST_LIST) return [element, at];
    const item = ITEM.exec(lines[at] ?? "");
    if (!item || !item[2] !== !first[2] || isRule(lines[at])) return [element, at];
    const inside = " ".repeat(item[1].length + 2);
    const end = firstWhere(lines, at + 1, (line) => !isBlank(line) && !line.startsWith(inside));
    const indent = new RegExp(`^ {0,${item[0].length}}`);
    const own = [lines[at].slice(item[0].length), ...lines.slice(at + 1, end).map((line) => line.replace(indent, ""))];
    element.append(h("li", {}, nested(own, depth)));
    at = end;
  }
}

/** @param {string[]} lines @param {number} depth */
const nested = (lines, depth) => blocks(lines, depth + 1).map(({ element }) => element);

/** @param {string[]} lines @param {number} at @param {number} depth @returns {Read} */
function block(lines, at, depth) {
  const line = lines[at];
  const [fence, heading, item] = [FENCE.exec(line), HEADING.exec(line), ITEM.exec(line)];
  if (fence) {
    const end = firstWhere(lines, at + 1, (own) => own.trimStart().startsWith(fence[1]) && /^[`~]+$/.test(own.trim()));
    return [h("pre", {}, lines.slice(at + 1, end).join("\n")), end + 1];
  }
  // The first two levels are the page's own.
  if (heading) return [h(heading[1].length < 3 ? "h3" : "h4", {}, inline(line.slice(heading[0].length))), at + 1];
  if (isRule(line)) return [h("hr"), at + 1];
  if (depth < DEEPEST && item) return list(lines, at, item, depth);
  if (depth < DEEPEST && QUOTE.test(line)) {
    const end = firstWhere(lines, at, (own) => !QUOTE.test(own));
    const quoted = lines.slice(at, end).map((own) => own.replace(QUOTE, ""));
    return [h("blockquote", {}, nested(quoted, depth)), end];
  }
  if (beginsTable(lines, at)) return table(lines, at);
  const begins = [FENCE, HEADING, QUOTE, ITEM];
  const end = firstWhere(
    lines,
    at + 1,
    (own, index) => isBlank(own) || isRule(own) || begins.some((kind) => kind.test(own)) || beginsTable(lines, index),
  );
  return [h("p", { dir: "auto" }, inline(lines.slice(at, end).join("\n"))), end];
}

/** Each block, with the number of its first line. @param {string[]} lines @param {number} depth */
export function blocks(lines, depth = 0) {
  /** @type {{element: HTMLElement, line: number}[]} */
  const found = [];
  for (let line = 0; ; ) {
    line = firstWhere(lines, line, (own) => !isBlank(own));
    if (line >= lines.length) return found;
    const [element, next] = block(lines, line, depth);
    found.push({ element, line });
    line = next;
  }
}
