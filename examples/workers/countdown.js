// A worker that runs many countdowns at once, and can cancel each. Run: errand serve --worker -- node countdown.js

const { createInterface } = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");

/** @type {Map<string, AbortController>} */
const running = new Map();

/** @param {{ id: string, text: string }} turn @param {AbortSignal} signal */
async function countDown({ id, text }, signal) {
  /** @param {string} type @param {string} [text] */
  const say = (type, text) => console.log(JSON.stringify({ id, type, text }));
  if (!/^\d+$/.test(text)) return say("ask", "From which number?");
  for (let left = Number(text); left > 0; left--) {
    say("chunk", `${left} `);
    await sleep(100, null, { signal });
  }
  say("chunk", "Go!");
  say("done");
}

createInterface({ input: process.stdin }).on("line", async (line) => {
  const request = JSON.parse(line);
  if (request.type === "cancel") return running.get(request.id)?.abort();
  const control = new AbortController();
  running.set(request.id, control);
  await countDown(request, control.signal).catch(() => console.log(JSON.stringify({ id: request.id, type: "fail" })));
  running.delete(request.id);
});
