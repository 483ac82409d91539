// Markdown within a line: code, emphasis and links. It builds nodes, in linear time.

/** @import { Child } from "./dom.js" */
import { h, outsideLink } from "./dom.js";

const DEEPEST = 4;
const OPENER =
  /\\[!-/:-@[-`{-~]|`{1,3}|\*\*(?=\S)|\*(?=[^\s*])|~~(?=\S)|(?<![\p{L}\p{N}_])__?(?=[^\s_])|!?\[|https?:\/\/[^\s<>]+/gu;

/** @type {Record<string, RegExp>} */
const CLOSERS = {
  "`": /(?<!`)`(?!`)/g,
  "``": /(?<!`)``(?!`)/g,
  "```": /(?<!`)```(?!`)/g,
  "*": /(?<=[^\s*])\*(?!\*)/g,
  "**": /(?<=\S)\*\*(?!\*)/g,
  _: /(?<=[^\s_])_(?![\p{L}\p{N}_])/gu,
  __: /(?<=\S)__(?![\p{L}\p{N}_])/gu,
  "~~": /(?<=\S)~~/g,
  "]": /]/g,
  ")": /\)/g,
};

/** Finds closers, and remembers each answer so that no stretch is searched twice. @param {string} text */
function finder(text) {
  /** @type {Record<string, number>} */
  const found = {};
  /** @param {string} mark @param {number} from @returns {number} Infinity if there is none */
  return (mark, from) => {
    if ((found[mark] ?? -1) < from) {
      CLOSERS[mark].lastIndex = from;
      found[mark] = CLOSERS[mark].exec(text)?.index ?? Infinity;
    }
    return found[mark];
  };
}

/**
 * @param {string} text
 * @param {number} depth
 * @param {boolean} linked whether this is inside a link
 * @returns {Child[]}
 */
export function inline(text, depth = 0, linked = false) {
  if (depth > DEEPEST) return [text];
  const closer = finder(text);

  /**
   * @param {string} mark
   * @param {number} from just past the mark
   * @returns {[Child, number] | null} and where it ends
   */
  function span(mark, from) {
    if (mark[0] === "\\") return [mark[1], from];
    if (mark[0] === "h") {
      let end = mark.length;
      while (".,;:!?'\"*_)]".includes(mark[end - 1])) end--;
      const url = mark.slice(0, end);
      return [linked ? url : outsideLink(url, url), from - mark.length + end];
    }
    if (mark.endsWith("[")) {
      const middle = closer("]", from);
      let end = !linked && text[middle + 1] === "(" ? closer(")", middle) : Infinity;
      if (end === Infinity) return null;
      if (text[end + 1] === ")" && text.slice(middle + 2, end).includes("(")) end++;
      const [url] = text
        .slice(middle + 2, end)
        .trim()
        .split(/\s/, 1);
      const label = text.slice(from, middle) || url;
      // An image becomes a link, since loading it would tell its host who is reading.
      return [outsideLink(url, mark === "![" ? `Image: ${label}` : inline(label, depth + 1, true)), end + 1];
    }
    const end = closer(mark, from + 1);
    if (end === Infinity) return null;
    const inner = text.slice(from, end);
    if (mark[0] === "`") return [h("code", {}, inner), end + mark.length];
    const tag = mark === "~~" ? "del" : mark.length === 2 ? "strong" : "em";
    return [h(tag, {}, inline(inner, depth + 1, linked)), end + mark.length];
  }

  /** @type {Child[]} */
  const nodes = [];
  let plainFrom = 0;
  for (let at = 0; ; ) {
    OPENER.lastIndex = at;
    const match = OPENER.exec(text);
    if (!match) return [nodes, text.slice(plainFrom)];
    at = match.index + match[0].length;
    const made = span(match[0], at);
    if (!made) continue;
    nodes.push(text.slice(plainFrom, match.index), made[0]);
    at = plainFrom = made[1];
  }
}
