// The dialogs that add to the catalog and remove from it.

/** @import { Entry } from "./types.js" */
import { announce, h } from "./dom.js";
import { count } from "./format.js";
import { register, remove } from "./registry.js";
import { ask, field, notice } from "./widgets.js";

const WORDS = {
  agents: ["Register an agent", "Register", "The agent's address, or its card's.", "https://agents.example.com"],
  imports: [
    "Import a catalog",
    "Import",
    "The address of an AI Catalog. Its entries are listed here, and kept up to date.",
    "https://example.com/.well-known/ai-catalog.json",
  ],
};

/** @param {"agents" | "imports"} kind @param {(outcome: HTMLElement) => unknown} added */
export function askToAdd(kind, added) {
  const [title, verb, hint, placeholder] = WORDS[kind];
  const plain = { autocapitalize: "none", spellcheck: "false" };
  const url = h("input", { ...plain, required: true, inputmode: "url", placeholder });
  const [name, scopes] = [h("input", plain), h("input", plain)];
  async function submit() {
    const needed = scopes.value.split(/[\s,]+/).filter(Boolean);
    const done = await register(kind, { url: url.value.trim(), name: name.value.trim() || undefined, scopes: needed });
    const said =
      kind === "agents"
        ? `Registered ${done.name}.`
        : `Imported ${count(done.entries, "entry", "entries")} as ${done.name}.`;
    const skipped = (done.skipped ?? []).map((reason) => h("li", {}, reason));
    announce(said);
    added(skipped.length > 0 ? notice("warn", `${said} Left out:`, h("ul", {}, skipped)) : notice("plain", said));
  }
  ask(
    title,
    verb,
    submit,
    field("URL", url, hint),
    field("Name", name, "Optional. What the command line calls it."),
    field("Scopes", scopes, "Optional. Only callers with these see it."),
  );
}

/** @param {Entry} entry */
export function askToRemove({ metadata, displayName }) {
  async function submit() {
    await remove(metadata.catalog ?? metadata.name);
    announce("Removed");
    location.hash = "#/";
  }
  const [title, effect] =
    metadata.origin === "imported"
      ? [
          `Remove the import ${metadata.catalog}?`,
          "Every entry that came with it leaves the catalog, for every caller.",
        ]
      : [`Remove ${displayName}?`, "It leaves the catalog, for every caller. The agent itself goes on running."];
  ask(title, "Remove", submit, h("p", {}, effect));
}
