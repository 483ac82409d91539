// Requests to the server, with the credentials that this tab keeps.

/** @import { Session } from "./types.js" */

// Servers under different prefixes of one origin share the storage, and must not get each other's credentials.
const STORED = `errand.credentials:${new URL(".", location.href).pathname}`;

/** The server's answer to a call that it did not take. */
export class Refusal extends Error {
  /** @param {string} message @param {number} status @param {number} [code] JSON-RPC's */
  constructor(message, status, code) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/** @returns {Record<string, string>} the headers that carry them */
export function credentials() {
  try {
    return JSON.parse(sessionStorage.getItem(STORED) ?? "{}");
  } catch {
    return {};
  }
}

/** @param {Record<string, string> | null} headers */
export function keepCredentials(headers) {
  if (headers) sessionStorage.setItem(STORED, JSON.stringify(headers));
  else sessionStorage.removeItem(STORED);
}

/** @type {RequestCredentials} */
let ambient = "same-origin";

/** Asks what these credentials are good for. @param {Record<string, string>} headers @returns {Promise<Session>} */
export async function sessionFor(headers) {
  const session = await answerOf(await reach("api/session", { headers, cache: "no-store" }));
  // "omit" keeps the browser from answering a Basic challenge with its own dialog, but drops client certificates too.
  ambient = session.schemes.includes("basic") && !session.schemes.includes("certificate") ? "omit" : "same-origin";
  return session;
}

/** @param {string} path @param {RequestInit} init */
async function reach(path, init) {
  try {
    // A redirect could take an API key to another address.
    return await fetch(path, { ...init, redirect: "error" });
  } catch (error) {
    throw init.signal?.aborted ? error : new Error("The server cannot be reached.");
  }
}

/** @typedef {{method?: string, body?: string, headers?: Record<string, string>, signal?: AbortSignal}} Request */

/** @param {string} path @param {Request} options */
export async function request(path, { body, method = body ? "POST" : "GET", headers, signal }) {
  const all = { ...(body && { "Content-Type": "application/json" }), ...headers, ...credentials() };
  const response = await reach(path, { method, body, headers: all, signal, credentials: ambient, cache: "no-store" });
  if (response.status === 401) dispatchEvent(new Event("unauthenticated"));
  return response;
}

/** @param {Response} response */
async function answerOf(response) {
  if (response.status === 204) return null;
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const reason = answer?.message ?? answer?.error?.message ?? `The server answered with HTTP ${response.status}.`;
  throw new Refusal(reason, response.status);
}

/** @param {string} path @param {{method?: string, body?: object, signal?: AbortSignal}} options */
export async function json(path, { body, ...rest } = {}) {
  return answerOf(await request(path, { ...rest, body: body && JSON.stringify(body) }));
}
