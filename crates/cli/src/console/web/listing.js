// Lists the tasks of several agents as one, the latest first. ListTasks is per agent, so their pages are merged.

/** @import { Agent } from "./a2a.js" */
/** @import { Task, TaskPage } from "./types.js" */
import { gist } from "./parts.js";

export const PAGE = 25;

/**
 * Where each agent's part of a page begins. One that is absent has no more tasks.
 * @typedef {Map<Agent, string>} Cursor
 */
/** @typedef {{agent: Agent, task: Task, request: string}} Row */

/**
 * @param {Cursor} cursor @param {{status?: string, contextId?: string}} filter
 * @param {Map<string, string>} requests each task's first words, kept between calls since histories are large
 * @param {AbortSignal} signal
 */
export async function listTasks(cursor, filter, requests, signal) {
  /** @param {Agent} agent @param {number} pageSize @param {number} historyLength @returns {Promise<TaskPage>} */
  const list = (agent, pageSize, historyLength = 0) =>
    agent.call("ListTasks", { ...filter, pageSize, historyLength, pageToken: cursor.get(agent) || undefined }, signal);

  /** @type {{agent: Agent, error: unknown}[]} */
  const failures = [];
  const asked = [...cursor.keys()].map(async (agent) => {
    /** @type {TaskPage} */
    const page = await list(agent, PAGE).catch((error) => {
      failures.push({ agent, error });
      return {};
    });
    return { agent, tasks: page.tasks ?? [], more: Boolean(page.nextPageToken), total: page.totalSize ?? 0 };
  });
  const pages = await Promise.all(asked);
  const all = pages.flatMap(({ agent, tasks }) => tasks.map((task) => ({ agent, task })));
  /** @param {{task: Task}} row */
  const time = ({ task }) => Date.parse(task.status.timestamp ?? "") || 0;
  const shown = all.sort((one, other) => time(other) - time(one)).slice(0, PAGE);
  /** @param {Agent} agent */
  const shownOf = (agent) => shown.filter((row) => row.agent === agent);

  const learning = pages.map(async ({ agent }) => {
    const unknown = shownOf(agent).findLastIndex(({ task }) => !requests.has(task.id)) + 1;
    const page = unknown > 0 ? await list(agent, unknown, 50).catch(() => null) : null;
    for (const task of page?.tasks ?? []) {
      requests.set(task.id, gist(task.history?.find(({ role }) => role === "ROLE_USER")?.parts ?? []));
    }
  });
  await Promise.all(learning);
  signal.throwIfAborted();

  /** A page of just the tasks that were shown ends with the token for those after them. */
  async function next() {
    /** @type {Cursor} */
    const after = new Map();
    const moving = pages.map(async ({ agent, tasks }) => {
      const taken = shownOf(agent).length;
      const token = taken > 0 ? (await list(agent, taken)).nextPageToken : cursor.get(agent);
      if (taken > 0 ? token : tasks.length > 0) after.set(agent, token ?? "");
    });
    await Promise.all(moving);
    return after;
  }

  return {
    rows: shown.map((row) => ({ ...row, request: requests.get(row.task.id) ?? "" })),
    total: pages.reduce((sum, page) => sum + page.total, 0),
    next: all.length > PAGE || pages.some((page) => page.more) ? next : null,
    failures,
  };
}
