// Keeps a task's story up to date, by a subscription or by polling, through broken connections.

/** @import { Agent } from "./a2a.js" */
/** @import { Story } from "./story.js" */
import { Refusal } from "./http.js";
import { pause } from "./pace.js";
import { isWaiting } from "./states.js";

/** Whether trying again would not help. @param {unknown} error */
const isLasting = (error) =>
  error instanceof Refusal && error.status < 500 && error.status !== 429 && error.code !== -32603;

/**
 * @param {Agent} agent @param {Story} story @param {(state: string) => boolean} until @param {AbortSignal} signal
 * @param {(error: unknown) => void} troubled told of each failure, and of null once it has passed
 */
export async function follow(agent, story, until, signal, troubled) {
  const { id } = story;
  let subscribing = agent.streams;
  const over = () => signal.aborted || until(story.status.state);

  async function subscribe() {
    for await (const event of agent.results("SubscribeToTask", { id }, signal)) {
      troubled(null);
      // A stream leaves out the caller's messages, so the answer that woke the task is fetched.
      if (event.statusUpdate && isWaiting(story.status.state)) story.takeAnswers(await agent.task(id, signal));
      story.apply(event);
      if (over()) return;
    }
  }

  for (let delay = 250; !over(); delay = Math.min(2 * delay, 2000)) {
    try {
      if (subscribing) {
        // A task that has just ended cannot be subscribed to, and an approver may only fetch one.
        await subscribe().catch((error) => {
          if (!isLasting(error)) throw error;
          subscribing = false;
        });
      }
      if (over()) return;
      story.apply({ task: await agent.task(id, signal) });
      troubled(null);
    } catch (error) {
      if (signal.aborted) return;
      const lasting = isLasting(error);
      troubled(lasting ? error : new Error("The connection to the task was lost. Trying again…"));
      if (lasting) return;
    }
    if (!over()) await pause(delay, signal);
  }
}
