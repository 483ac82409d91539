// How a catalog entry is shown, in a list and on its own page.

/** @import { Entry } from "./types.js" */
/** @import { Tone } from "./widgets.js" */
import { h } from "./dom.js";
import { capitalised, count } from "./format.js";
import { icon } from "./icons.js";
import { href } from "./route.js";
import { badge, tags } from "./widgets.js";

/** Each state's label, tone and meaning. @type {Map<string | undefined, [string, Tone, string]>} */
export const SIGNATURES = new Map([
  ["verified", ["Verified", "good", "The card is signed by a key that this server trusts."]],
  ["self-signed", ["Self-signed", "plain", "The card is signed by a key from the agent's own origin."]],
  ["unverified", ["Unverified", "warn", "The card has a signature that this server could not verify."]],
  ["unsigned", ["Unsigned", "plain", "The card has no signature."]],
]);

export const FEATURES = new Map([
  ["streaming", "Streaming"],
  ["pushNotifications", "Webhooks"],
  ["extendedAgentCard", "Extended card"],
]);

/** @param {Entry} entry */
export function marks({ metadata }) {
  const signature = metadata.signature !== "unsigned" && SIGNATURES.get(metadata.signature);
  return [
    badge(capitalised(metadata.origin), metadata.origin === "hosted" ? "busy" : "plain"),
    signature && badge([icon(signature[1] === "warn" ? "alert" : "shield"), signature[0]], signature[1]),
    !metadata.reachable && badge([icon("alert"), "Unreachable"], "bad"),
  ];
}

/** An initial on a colour that stays with the name. @param {string} name */
export function avatar(name) {
  const letters = [...name];
  const hue = letters.reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 9973, 0) % 6;
  const initial = letters.find((letter) => /[\p{L}\p{N}]/u.test(letter)) ?? "·";
  return h("span", { class: `avatar hue${hue}`, "aria-hidden": "true" }, initial.toUpperCase());
}

/** @param {Entry} entry */
export function entryTile(entry) {
  const { name, origin, provider } = entry.metadata;
  const link = h(
    "a",
    { href: href(["agents", origin === "imported" ? entry.identifier : name]), "data-key": entry.identifier },
    entry.displayName,
  );
  // Another catalog can put any JSON here.
  const skills = Array.isArray(entry.capabilities) && entry.capabilities.length;
  const about = [provider, skills && count(skills, "skill"), entry.version].filter(Boolean).join(" · ");
  return h(
    "li",
    { class: "tile" },
    h(
      "div",
      { class: "who" },
      avatar(entry.displayName),
      h("div", {}, h("h2", { dir: "auto" }, link), h("small", {}, about)),
    ),
    h("p", { dir: "auto" }, entry.description),
    h("div", { class: "row tight" }, marks(entry), tags(entry.tags?.slice(0, 3) ?? [])),
  );
}
