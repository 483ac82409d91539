// A task's states: their names, colours and kinds.

/** @import { Tone } from "./widgets.js" */
import { badge } from "./widgets.js";

export const WORKING = "TASK_STATE_WORKING";
export const INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED";
export const AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED";

/** @type {Map<string, {label: string, tone: Tone, ended?: true}>} */
export const STATES = new Map([
  ["TASK_STATE_SUBMITTED", { label: "Submitted", tone: "busy" }],
  [WORKING, { label: "Working", tone: "busy" }],
  [INPUT_REQUIRED, { label: "Input required", tone: "warn" }],
  [AUTH_REQUIRED, { label: "Auth required", tone: "warn" }],
  ["TASK_STATE_COMPLETED", { label: "Completed", tone: "good", ended: true }],
  ["TASK_STATE_FAILED", { label: "Failed", tone: "bad", ended: true }],
  ["TASK_STATE_REJECTED", { label: "Rejected", tone: "bad", ended: true }],
  ["TASK_STATE_CANCELED", { label: "Canceled", tone: "plain", ended: true }],
]);

/** @param {string} state */
export const hasEnded = (state) => STATES.get(state)?.ended ?? false;
/** @param {string} state */
export const isWaiting = (state) => state === INPUT_REQUIRED || state === AUTH_REQUIRED;
/** @param {string} state */
export const stateLabel = (state) => STATES.get(state)?.label ?? "Unknown";

/** @param {string} state */
export function stateBadge(state) {
  const element = badge(stateLabel(state), STATES.get(state)?.tone);
  element.classList.add("state");
  return element;
}
