// The benchmark's agent as a worker. Usage: errand serve --worker -- node worker.js

const { createInterface } = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");

/** @type {Set<string>} The slow turns that have not been canceled. */
const running = new Set();

/** @param {{ id: string, message: { parts: { text?: string }[] } }} turn */
async function answer({ id, message: { parts } }) {
  /** @param {string} type @param {object} [fields] */
  const line = (type, fields) => `${JSON.stringify({ id, type, ...fields })}\n`;
  /** @param {string} lines */
  const write = (lines) => void process.stdout.write(lines);

  const text = parts.find((part) => part.text !== undefined)?.text ?? "";
  if (text === "ask") return write(line("ask", { text: "More?" }));
  // Any first line starts the task, and this one adds no event to its stream.
  if (text === "hold") return write(line("save", { state: "held" }));
  if (text.startsWith("chunks ")) {
    const [, count, size] = text.split(" ").map(Number);
    return write(line("chunk", { name: "out", text: "x".repeat(size) }).repeat(count) + line("done"));
  }
  if (!text.startsWith("slow ")) return write(line("artifact", { name: "out", parts }) + line("done"));

  const [, count, size, millis] = text.split(" ").map(Number);
  running.add(id);
  for (let index = 0; index < count; index++) {
    await sleep(millis);
    if (!running.has(id)) return;
    write(line("chunk", { name: "out", text: String(index).padStart(size, "0") }));
  }
  running.delete(id);
  write(line("done"));
}

createInterface({ input: process.stdin }).on("line", (line) => {
  const request = JSON.parse(line);
  if (request.type === "turn") answer(request);
  else if (request.type === "cancel") running.delete(request.id);
});
