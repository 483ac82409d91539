// Calls a hosted agent, by A2A 1.0's JSON-RPC.

/** @import { Card, Message, Task, TaskEvent } from "./types.js" */
/** @import { Wire } from "./wire.js" */
import { json, Refusal, request } from "./http.js";
import { eventsOf } from "./sse.js";

export const TASK_NOT_FOUND = -32001;
export const APPROVAL = "urn:errand:extension:approval:v1";
export const DELIVERIES = "urn:errand:extension:deliveries:v1";

/**
 * Parses JSON, and where the browser can, keeps the digits of numbers that a double would round.
 * @param {string} text
 */
export function parseExactly(text) {
  const { rawJSON } = /** @type {{rawJSON?: (source: string) => unknown}} */ (JSON);
  if (!rawJSON || !/[\d.]{16}|\d[eE][+-]?\d{3,}[\s,\]}]/.test(text)) return JSON.parse(text);
  /** @param {string} _ @param {unknown} value @param {{source: string}} [context] */
  const exact = (_, value, context) =>
    context && typeof value === "number" && String(value) !== context.source ? rawJSON(context.source) : value;
  return JSON.parse(text, exact);
}

/** @param {string} text @param {number} status */
function resultOf(text, status) {
  let answer;
  try {
    answer = parseExactly(text);
  } catch {
    throw new Refusal(`The server answered with HTTP ${status}, and not in JSON.`, status);
  }
  if (answer && Object.hasOwn(answer, "result")) return answer.result;
  throw new Refusal(answer?.error?.message ?? `The server answered with HTTP ${status}.`, status, answer?.error?.code);
}

let lastId = 0;

export class Agent {
  /** Where calls are noted, if anywhere. @type {Wire | null} */
  wire = null;

  /** @param {string} name @param {Card} card */
  constructor(name, card) {
    this.name = name;
    this.card = card;
    this.path = `../agents/${encodeURIComponent(name)}`;
  }

  /** @param {string} name @param {AbortSignal} signal */
  static async named(name, signal) {
    return new Agent(name, await json(`../agents/${encodeURIComponent(name)}/.well-known/agent-card.json`, { signal }));
  }

  get streams() {
    return this.card.capabilities?.streaming === true;
  }

  get requiredExtensions() {
    return (this.card.capabilities?.extensions ?? []).filter((own) => own.required).map((own) => own.uri);
  }

  /** @param {string} uri */
  has(uri) {
    return (this.card.capabilities?.extensions ?? []).some((own) => own.uri === uri);
  }

  /**
   * The card with the skills that only some callers see, if this caller gets one.
   * @param {AbortSignal} signal
   * @returns {Promise<Card>}
   */
  async fullCard(signal) {
    if (!this.card.capabilities?.extendedAgentCard) return this.card;
    return this.call("GetExtendedAgentCard", {}, signal).catch(() => this.card);
  }

  /**
   * Gives a call's one result, or each of its stream's.
   * @param {string} method @param {object} params @param {AbortSignal} signal @param {string[]} extensions
   */
  async *results(method, params, signal, extensions = []) {
    const active = [...this.requiredExtensions, ...extensions].join(",");
    const headers = { "A2A-Version": "1.0", ...(active && { "A2A-Extensions": active }) };
    const body = JSON.stringify({ jsonrpc: "2.0", id: ++lastId, method, params });
    const noted = this.wire?.begin(method, this.path, headers, body);
    try {
      const response = await request(this.path, { body, headers, signal });
      noted?.answered(response);
      const streamed = response.headers.get("Content-Type")?.startsWith("text/event-stream") && response.body;
      for await (const text of streamed ? eventsOf(streamed) : [await response.text()]) {
        signal.throwIfAborted();
        noted?.received(text);
        yield resultOf(text, response.status);
      }
    } catch (error) {
      // A body that is cut off fails with the browser's own, unhelpful words.
      throw error instanceof TypeError ? new Error("The connection to the server broke.") : error;
    } finally {
      noted?.ended();
    }
  }

  /** @param {string} method @param {object} params @param {AbortSignal} signal @param {string[]} [extensions] */
  async call(method, params, signal, extensions) {
    for await (const result of this.results(method, params, signal, extensions)) return result;
  }

  /** @param {string} id @param {AbortSignal} signal @returns {Promise<Task>} */
  task(id, signal) {
    return this.call("GetTask", { id }, signal);
  }

  /**
   * Without streams it returns at once, so that the task can be watched and canceled.
   * @param {Message} message @param {AbortSignal} signal @returns {AsyncIterable<TaskEvent>}
   */
  send(message, signal) {
    if (this.streams) return this.results("SendStreamingMessage", { message }, signal);
    return this.results("SendMessage", { message, configuration: { returnImmediately: true } }, signal);
  }
}
