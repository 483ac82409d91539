// One conversation with an agent: sends its messages, follows its tasks, and writes the transcript.

/** @import { Agent } from "./a2a.js" */
/** @import { Draft } from "./composer.js" */
/** @import { Step } from "./story.js" */
/** @import { Message, Task } from "./types.js" */
import { newId } from "./bytes.js";
import { Composer, partsOf } from "./composer.js";
import { announce, fill, h } from "./dom.js";
import { follow } from "./follow.js";
import { shortId } from "./format.js";
import { Refusal } from "./http.js";
import { latest } from "./pace.js";
import { gist, partView } from "./parts.js";
import { href } from "./route.js";
import { hasEnded, INPUT_REQUIRED, isWaiting, stateBadge, stateLabel, WORKING } from "./states.js";
import { Story } from "./story.js";
import { report } from "./widgets.js";

/** @param {Message} message */
function bubble(message) {
  const own = message.role === "ROLE_USER";
  const parts = (message.parts ?? []).map((part) => partView(part, own));
  return h(
    "div",
    { class: `said parts ${own ? "user" : "agent"}` },
    h("span", { class: "unseen" }, own ? "You: " : "Agent: "),
    parts,
  );
}

export class Conversation {
  transcript = h("div", { class: "transcript" });
  problem = h("div");
  /** The latest task. @type {Story | null} */
  story = null;
  /** @type {string | undefined} */
  contextId;
  /** Called when a message is sent, and when a task begins. */
  onchange = () => {};
  #sending = false;
  #nextStream;

  /** @param {Agent} agent @param {AbortSignal} signal ends the conversation, though not its task */
  constructor(agent, signal) {
    this.agent = agent;
    this.signal = signal;
    this.#nextStream = latest(signal);
    this.composer = new Composer(agent.card.skills ?? [], {
      send: (draft) => this.#send(draft),
      cancel: () => this.#cancel(),
    });
    this.#setMode();
  }

  /** Shows tasks that the server has, and goes on with the last. @param {Task[]} tasks */
  resume(tasks) {
    for (const task of tasks) this.#begin(task).apply({ task });
    this.#follow(this.#nextStream());
  }

  get #unfinished() {
    return this.story && !hasEnded(this.story.status.state) ? this.story : null;
  }

  #setMode() {
    const state = this.#unfinished?.status.state;
    this.composer.setMode(this.#sending ? "sending" : !state ? "new" : isWaiting(state) ? "answer" : "working");
    this.transcript.classList.toggle("sending", this.#sending);
  }

  /** @param {Task} task */
  #begin(task) {
    const [steps, state, progress] = [h("div", { class: "steps" }), h("span"), h("span", { class: "progress" })];
    const link = h("a", { href: href(["tasks", this.agent.name, task.id]) }, `Task ${shortId(task.id)}`);
    this.transcript.append(
      h("section", { class: "turns" }, steps, h("footer", { class: "row" }, state, progress, link)),
    );
    this.contextId = task.contextId;
    this.story = new Story(task, {
      /** @param {Step} step */
      step({ message, artifact, state }) {
        if (artifact) steps.append(artifact.element);
        // Words of progress only pass through the footer.
        if (message && (state !== WORKING || message.parts.some((part) => part.text === undefined)))
          steps.append(bubble(message));
      },
      status: (status) => {
        const said = gist(status.message?.parts ?? []);
        fill(state, stateBadge(status.state));
        fill(progress, status.state === WORKING && said);
        if (status.state !== WORKING) announce(`${stateLabel(status.state)}. ${said}`);
        this.#setMode();
      },
    });
    this.onchange();
    return this.story;
  }

  /** @param {Draft} draft */
  async #send(draft) {
    const signal = this.#nextStream();
    let story = this.#unfinished;
    let shown;
    this.#sending = true;
    this.#setMode();
    report(this.problem, null);
    try {
      const metadata = draft.skill && !story ? { skillId: draft.skill } : undefined;
      const { contextId } = this;
      const message = {
        messageId: newId(),
        role: "ROLE_USER",
        contextId,
        taskId: story?.id,
        parts: await partsOf(draft),
        metadata,
      };
      shown = bubble(message);
      (story ? this.transcript.querySelector(".turns:last-of-type .steps") : this.transcript)?.append(shown);
      this.onchange();
      for await (const event of this.agent.send(message, signal)) {
        story ??= event.task ? this.#begin(event.task) : null;
        story?.skip(message);
        story?.apply(event);
        if (!story && event.message) this.#reply(event.message);
        if (this.#sending) {
          this.#sending = false;
          this.#setMode();
        }
      }
      if (this.#sending) throw new Error("The agent gave no answer.");
    } catch (error) {
      if (signal.aborted) return;
      // A stream that breaks later is taken up again below.
      if (this.#sending) {
        shown?.remove();
        this.composer.restore(draft);
        const unsure = new Error(
          "No answer came. The message may have arrived, so look under Tasks before sending it again.",
        );
        report(this.problem, error instanceof Refusal || !shown ? error : unsure);
      }
    }
    this.#sending = false;
    this.#setMode();
    await this.#follow(signal);
  }

  /** @param {Message} message */
  #reply(message) {
    this.contextId = message.contextId ?? this.contextId;
    this.transcript.append(bubble(message));
    announce(gist(message.parts));
  }

  /** @param {AbortSignal} signal */
  async #follow(signal) {
    if (!this.story) return;
    let troubled = false;
    /** @param {string} state */
    const until = (state) => hasEnded(state) || state === INPUT_REQUIRED;
    await follow(this.agent, this.story, until, signal, (error) => {
      if (error || troubled) report(this.problem, error);
      troubled = Boolean(error);
    });
  }

  /** Catches up with a waiting task, which may have been answered or canceled on another page. */
  async refresh() {
    const story = this.#unfinished;
    if (story?.status.state !== INPUT_REQUIRED || this.#sending) return;
    const signal = this.#nextStream();
    const task = await this.agent.task(story.id, signal).catch(() => null);
    if (task) story.apply({ task });
    await this.#follow(signal);
  }

  async #cancel() {
    const story = this.#unfinished;
    if (!story) return;
    try {
      const task = await this.agent.call("CancelTask", { id: story.id }, this.signal);
      // The snapshot holds whatever the stream has yet to bring. A message sent meanwhile still needs its answer.
      if (story === this.#unfinished && !this.#sending) this.#nextStream();
      story.apply({ task });
    } catch (error) {
      report(this.problem, error);
      this.refresh();
    }
  }
}
