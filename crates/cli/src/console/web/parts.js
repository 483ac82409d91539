// Shows a message's or an artifact's parts. Only raster images are handed to the browser to draw.

/** @import { Part } from "./types.js" */
import { fromBase64 } from "./bytes.js";
import { h, outsideLink } from "./dom.js";
import { clipped, size } from "./format.js";
import { icon } from "./icons.js";
import { LONGEST, TextView } from "./text.js";
import { codeBlock, fold } from "./widgets.js";

const RASTER = /^image\/(png|jpeg|gif|webp|avif|bmp)$/;
const READABLE = /^text\/|[/+](json|xml|yaml|toml)$/;

/** @param {Part} part */
export const typeOf = (part) => (part.mediaType ?? "").split(";")[0].trim().toLowerCase();

/** @param {string} name @param {() => BlobPart} content */
export function downloadButton(name, content) {
  function onclick() {
    // With its own type, an HTML or SVG blob that was opened would run in the console's origin.
    const url = URL.createObjectURL(new Blob([content()], { type: "application/octet-stream" }));
    h("a", { href: url, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
  }
  const label = `Download ${name}`;
  return h(
    "button",
    { type: "button", class: "button small quiet", "aria-label": label, title: label, onclick },
    icon("download"),
  );
}

/** @param {Part} part @param {string} detail @param {Node} action */
function fileRow(part, detail, action) {
  const about = [typeOf(part), detail].filter(Boolean).join(" · ");
  return h(
    "div",
    { class: "file" },
    icon("file"),
    h("span", {}, h("bdi", {}, part.filename || "Unnamed file"), h("small", {}, about)),
    action,
  );
}

/** @param {Part} part @param {string} raw */
function rawPart(part, raw) {
  const type = typeOf(part);
  const bytes = Math.floor((raw.length * 3) / 4) - (raw.endsWith("==") ? 2 : raw.endsWith("=") ? 1 : 0);
  const row = fileRow(
    part,
    size(bytes),
    downloadButton(part.filename || "file", () => fromBase64(raw)),
  );
  if (RASTER.test(type)) {
    const image = h("img", { src: `data:${type};base64,${raw}`, alt: part.filename || "An image" });
    image.addEventListener("error", () => image.replaceWith(h("small", {}, "This is not an image that can be shown.")));
    return h("div", { class: "attachment" }, row, image);
  }
  const source = () => codeBlock(clipped(new TextDecoder().decode(fromBase64(raw)), LONGEST));
  return h("div", { class: "attachment" }, row, READABLE.test(type) && fold("Source", source));
}

/** @param {Part} part @param {boolean} typed whether a person typed it, and so did not mean Markdown */
export function textView(part, typed = false) {
  const type = typeOf(part);
  if (type === "text/markdown" || (!type && !typed)) return new TextView("markdown");
  return new TextView(!type || type === "text/plain" ? "verbatim" : "source");
}

/** @param {Part} part @param {boolean} typed */
export function partView(part, typed = false) {
  if (part.raw !== undefined) return rawPart(part, part.raw);
  if (part.url !== undefined) {
    return h("div", { class: "attachment" }, fileRow(part, "", outsideLink(part.url, clipped(part.url, 80))));
  }
  const text = part.text ?? JSON.stringify(part.data ?? null, null, 2);
  const view = part.text === undefined ? new TextView("source") : textView(part, typed);
  view.append(text);
  view.flush();
  if (!part.filename && text.length <= LONGEST) return view.element;
  return h(
    "div",
    { class: "attachment" },
    fileRow(
      part,
      "",
      downloadButton(part.filename || "text.txt", () => text),
    ),
    view.element,
  );
}

/** A line that stands for some parts. @param {Part[]} parts */
export function gist(parts) {
  const texts = parts.flatMap((part) => (part.text ? [part.text.slice(0, 200)] : []));
  const words = texts.length > 0 ? texts : parts.map((part) => part.filename ?? ("data" in part ? "Data" : "A file"));
  return clipped(words.join(" ").replace(/\s+/g, " ").trim(), 200);
}
