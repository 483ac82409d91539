// Turns a task's snapshots and events into steps, each told once and in order.

import { ArtifactView } from "./artifact.js";
/** @import { Artifact, Message, Status, Task, TaskEvent } from "./types.js" */
import { timeOfId } from "./bytes.js";

/**
 * A message, an artifact, or a state with or without a message. `at` is null where the time is not known.
 * @typedef {{at: number | null, message?: Message, state?: string, artifact?: ArtifactView}} Step
 */

/** @param {Status} status */
const timeOf = (status) => (status.timestamp ? Date.parse(status.timestamp) : null);

export class Story {
  /** @type {Map<string, ArtifactView>} */
  #artifacts = new Map();
  #told = new Set();
  #lastState = "";

  /**
   * Nothing is told until a snapshot is applied.
   * @param {Task} task @param {{step: (step: Step) => void, status: (status: Status) => void}} listener
   */
  constructor(task, listener) {
    this.id = task.id;
    this.contextId = task.contextId;
    this.status = task.status;
    this.began = timeOfId(task.id);
    this.listener = listener;
  }

  /** Notes a message that is on show already. @param {Message} message */
  skip(message) {
    this.#told.add(message.messageId);
  }

  /** @param {TaskEvent} event */
  apply({ task, message, statusUpdate, artifactUpdate }) {
    if (task) this.#snapshot(task);
    if (message) this.#message(message, Date.now());
    if (statusUpdate) this.#status(statusUpdate.status);
    if (artifactUpdate) this.#artifact(artifactUpdate.artifact, Date.now(), artifactUpdate.append);
  }

  /** Tells only the caller's messages from a snapshot, which may be ahead of the stream. @param {Task} task */
  takeAnswers(task) {
    for (const message of task.history ?? []) {
      if (message.role === "ROLE_USER") this.#message(message, this.#trusted(message.messageId, task));
    }
  }

  /**
   * Ids are their makers' choice, so one's time counts only within the task's life.
   * @param {string} id
   * @param {Task} task
   */
  #trusted(id, task) {
    const at = timeOfId(id);
    return at && this.began && at >= this.began && at <= (timeOf(task.status) ?? 0) ? at : null;
  }

  /** @param {Task} task */
  #snapshot(task) {
    const artifacts = task.artifacts ?? [];
    let next = 0;
    /** @param {number} time */
    const artifactsBefore = (time) => {
      for (; next < artifacts.length; next++) {
        const at = this.#trusted(artifacts[next].artifactId, task);
        if (time !== Infinity && (at ?? Infinity) >= time) return;
        this.#artifact(artifacts[next], at, false);
      }
    };
    for (const [index, message] of (task.history ?? []).entries()) {
      if (message.messageId === task.status.message?.messageId) continue;
      const at = index === 0 ? this.began : this.#trusted(message.messageId, task);
      if (at) artifactsBefore(at);
      this.#message(message, at);
    }
    artifactsBefore(Infinity);
    this.#status(task.status);
  }

  /** @param {Message} message @param {number | null} at */
  #message(message, at) {
    if (this.#told.has(message.messageId)) return;
    this.skip(message);
    this.listener.step({ at, message });
  }

  /** @param {Artifact} artifact @param {number | null} at @param {boolean | undefined} append */
  #artifact(artifact, at, append) {
    const known = this.#artifacts.get(artifact.artifactId);
    if (known) return append ? known.append(artifact) : known.replace(artifact);
    const view = new ArtifactView(artifact);
    this.#artifacts.set(artifact.artifactId, view);
    this.listener.step({ at, artifact: view });
  }

  /** @param {Status} status */
  #status(status) {
    const { state } = status;
    const message = this.#told.has(status.message?.messageId) ? undefined : status.message;
    if (message) this.skip(message);
    if (message || state !== this.#lastState) this.listener.step({ at: timeOf(status), state, message });
    const changed = state !== this.#lastState;
    this.#lastState = state;
    this.status = status;
    if (changed) for (const view of this.#artifacts.values()) view.flush();
    if (changed || message) this.listener.status(status);
  }
}
