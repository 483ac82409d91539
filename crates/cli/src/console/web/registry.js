// Calls to the catalog.

/** @import { Detail, Entry } from "./types.js" */
import { json } from "./http.js";

/** @typedef {{text: string, filter: Record<string, string>}} Query */
/** @typedef {{entries: Entry[], total?: number, pageToken?: string}} Found */

/** @param {Query} query */
function asSent({ text, filter }) {
  const lists = Object.entries(filter).map(([field, value]) => [field, [value]]);
  return { text: text || undefined, filter: Object.fromEntries(lists) };
}

/**
 * A page of entries: the best first if there is a text, and otherwise by name.
 * @param {Query} query @param {number} pageSize @param {string | undefined} pageToken @param {AbortSignal} signal
 * @returns {Promise<Found>}
 */
export async function find(query, pageSize, pageToken, signal) {
  if (query.text) {
    const found = await json("../catalog/search", { body: { query: asSent(query), pageSize, pageToken }, signal });
    return { entries: found.results, pageToken: found.pageToken };
  }
  const terms = Object.entries(query.filter).map(([field, value]) => `${field}='${value.replaceAll("'", "''")}'`);
  const parameters = new URLSearchParams({ orderBy: "displayName", pageSize: String(pageSize) });
  if (terms.length > 0) parameters.set("filter", terms.join(" AND "));
  if (pageToken) parameters.set("pageToken", pageToken);
  const listed = await json(`../catalog/agents?${parameters}`, { signal });
  return { entries: listed.items, total: listed.total, pageToken: listed.pageToken };
}

/**
 * @param {Query} query @param {{field: string, limit: number}[]} facets @param {AbortSignal} signal
 * @returns {Promise<Record<string, {buckets: {value: string, count: number}[]} | undefined>>}
 */
export async function explore(query, facets, signal) {
  return (await json("../catalog/explore", { body: { query: asSent(query), resultType: { facets } }, signal })).facets;
}

/** The names of the agents that this server runs. @param {AbortSignal} signal */
export async function hostedNames(signal) {
  const names = [];
  let pageToken;
  do {
    const found = await find({ text: "", filter: { "metadata.origin": "hosted" } }, 100, pageToken, signal);
    names.push(...found.entries.map((entry) => entry.metadata.name));
    pageToken = found.pageToken;
  } while (pageToken);
  return names.sort();
}

/** @param {string} name @param {AbortSignal} signal @returns {Promise<Detail>} */
export const detailOf = (name, signal) => json(`../catalog/agents/${encodeURIComponent(name)}`, { signal });

/**
 * @param {"agents" | "imports"} kind @param {{url: string, name?: string, scopes?: string[]}} body
 * @returns {Promise<{name: string, entries: number, skipped?: string[]}>}
 */
export const register = (kind, body) => json(`../catalog/${kind}`, { body });

/** @param {string} name */
export const remove = (name) => json(`../catalog/agents/${encodeURIComponent(name)}`, { method: "DELETE" });
