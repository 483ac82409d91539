// The catalog view: search, facets and pages of entries.

/** @import { Query } from "./registry.js" */
/** @import { Visit } from "./types.js" */
import { announce, fill, h, refill } from "./dom.js";
import { entryTile, FEATURES } from "./entry.js";
import { capitalised, count } from "./format.js";
import { icon } from "./icons.js";
import { latest, pause } from "./pace.js";
import { askToAdd } from "./register.js";
import { explore, find } from "./registry.js";
import { href, remember } from "./route.js";
import { button, empty, heading, pager, report } from "./widgets.js";

const PAGE = 24;

/**
 * Where there is a `label`, a value that it has no name for is left out.
 * @type {{field: string, title: string, limit: number, label?: (value: string) => string | undefined}[]}
 */
const FACETS = [
  { field: "metadata.origin", title: "Origin", limit: 4, label: capitalised },
  { field: "tag", title: "Tag", limit: 8 },
  { field: "provider", title: "Provider", limit: 6 },
  { field: "capability", title: "Capability", limit: 50, label: (value) => FEATURES.get(value) },
  { field: "mediaType", title: "Media type", limit: 6 },
  { field: "skill", title: "Skill", limit: 6 },
];

/** @param {Awaited<ReturnType<typeof explore>>} counts @param {Query["filter"]} filter @param {() => void} changed */
function facetGroups(counts, filter, changed) {
  return FACETS.map(({ field, title, label }) => {
    const buckets = (counts[field]?.buckets ?? []).filter(({ value }) => !label || label(value));
    const chosen = filter[field];
    if (chosen && !buckets.some(({ value }) => value === chosen)) buckets.unshift({ value: chosen, count: 0 });
    const choices = buckets.map(({ value, count }) => {
      function onclick() {
        if (value === chosen) delete filter[field];
        else filter[field] = value;
        changed();
      }
      const attributes = { "aria-pressed": String(value === chosen), "data-key": `${field}=${value}`, onclick };
      return h(
        "button",
        attributes,
        h("span", {}, label?.(value) ?? value),
        h("small", {}, count ? String(count) : ""),
      );
    });
    return choices.length > 0 && h("div", { role: "group", "aria-label": title }, h("h3", {}, title), choices);
  });
}

/** @param {Visit} visit */
export async function catalogView({ session, query, signal }) {
  const label = "Search agents";
  const placeholder = "Search by what you need done";
  const box = h("input", {
    type: "search",
    "aria-label": label,
    placeholder,
    "data-first": true,
    value: query.get("q"),
  });
  const filter = Object.fromEntries([...query].filter(([name]) => FACETS.some(({ field }) => field === name)));
  const [results, groups, outcome, problem] = [h("div"), h("div"), h("div"), h("div")];
  const nextLoad = latest(signal);

  function clear() {
    box.value = "";
    for (const field of Object.keys(filter)) delete filter[field];
    box.focus();
    load();
  }

  /** @param {boolean} narrowed */
  function nothing(narrowed) {
    if (narrowed)
      return empty("search", "No agent matches", "Try other words, or fewer filters.", button("Show all", clear));
    const advice = session.mayRegister ? "Register an agent by its URL." : "There is no agent that you may see.";
    return empty("grid", "The catalog is empty", advice);
  }

  /** @param {string[]} tokens those of the pages after the first, up to this one @param {number} delay */
  async function load(tokens = [], delay = 0) {
    const own = nextLoad();
    if (delay) await pause(delay, own);
    if (own.aborted) return;
    const asked = { text: box.value.trim(), filter };
    remember(href([], { q: asked.text, ...filter }));
    try {
      const facets = FACETS.map(({ field, limit }) => ({ field, limit }));
      const [found, counts] = await Promise.all([find(asked, PAGE, tokens.at(-1), own), explore(asked, facets, own)]);
      const { entries, pageToken } = found;
      const total =
        found.total ?? counts["metadata.origin"]?.buckets.reduce((sum, bucket) => sum + bucket.count, 0) ?? 0;
      const first = tokens.length * PAGE;
      const range = total > entries.length ? `${first + 1}–${first + entries.length} of ` : "";
      const summary = range + count(total, "entry", "entries");
      /** @param {string[]} to */
      const turn = (to) => () => load(to).then(() => results.querySelector("a")?.focus());
      const pages = pager(
        summary,
        first ? turn(tokens.slice(0, -1)) : null,
        pageToken ? turn([...tokens, pageToken]) : null,
      );
      const tiles = h("ul", { class: "tiles", "aria-label": "Agents" }, entries.map(entryTile));
      refill(results, entries.length > 0 ? [tiles, pages] : nothing(Boolean(asked.text || Object.keys(filter).length)));
      refill(groups, facetGroups(counts, filter, load));
      report(problem, null);
      announce(summary);
    } catch (error) {
      if (!own.aborted) report(problem, error);
    }
  }

  /** @param {HTMLElement} said */
  function added(said) {
    fill(outcome, said);
    load();
  }

  box.addEventListener("input", () => load([], 120));
  await load();
  const actions = session.mayRegister && [
    button("Import a catalog", () => askToAdd("imports", added)),
    button([icon("plus"), "Register an agent"], () => askToAdd("agents", added), "primary"),
  ];
  const wide = matchMedia("(min-width: 801px)");
  const filters = h("details", { class: "facets", open: wide.matches }, h("summary", {}, "Filters"), groups);
  wide.addEventListener("change", () => filters.toggleAttribute("open", wide.matches), { signal });
  return h(
    "div",
    { class: "stack" },
    heading("Catalog", { below: "The agents that this server runs, and others that it knows of.", actions }),
    outcome,
    h("div", { class: "search", role: "search" }, icon("search"), box),
    problem,
    h("div", { class: "catalog" }, results, filters),
  );
}
