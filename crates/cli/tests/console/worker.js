// The agent that the console's test talks to. A task's first message picks what it does.

import { createInterface } from "node:readline";

const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mPgL8v7DwADjgHzJ8s1WwAAAABJRU5ErkJggg==";
const base64 = (text) => Buffer.from(text).toString("base64");

/** Runs that go on when the test says so, by the run's id. */
const held = new Map();

const plays = {
  plan(say, turn) {
    if (turn.history.length === 0) return say("ask", { text: "Which city?" });
    say("chunk", { text: `# Trip to ${turn.text}\n\nDay one: the **old` });
    held.set(turn.id, () => {
      say("chunk", { text: " town**.\n\n- Tram\n- Ferry\n" });
      say("artifact", { name: "costs", parts: [{ data: { euros: 420 } }] });
      say("artifact", { name: "map", parts: [{ raw: PIXEL, mediaType: "image/png", filename: "map.png" }] });
      say("done");
    });
  },
  hold(say, turn) {
    say("progress", { text: "Holding" });
    held.set(turn.id, () => say("done", { text: "Released" }));
  },
  release(say) {
    for (const finish of held.values()) finish();
    held.clear();
    say("reply", { text: "Going on" });
  },
  spend(say, turn) {
    say("authorize", { text: `May I spend 500? ${"It is for the trip. ".repeat(20)}And 9,000 more?` });
    held.set(turn.id, (note) => say("done", { text: `Spent, with the note: ${note}` }));
  },
  flood(say) {
    for (let word = 1; word <= 10_000; word++) say("chunk", { text: `w${word}${word % 50 ? " " : "\n\n"}` });
    say("done");
  },
  recite(say, turn) {
    for (let at = 0; at < turn.text.length; at += 100_000) say("chunk", { text: turn.text.slice(at, at + 100_000) });
    held.set(turn.id, () => {
      say("chunk", { text: "!" });
      say("done");
    });
  },
  count(say, turn) {
    const [, last, ending] = turn.text.split(" ");
    for (let at = 1; at <= Number(last); at++) say("artifact", { name: `n${at}`, parts: [{ text: `n${at}` }] });
    if (ending === "hold") plays.hold(say, turn);
    else say("done");
  },
  files(say) {
    const parts = [{ text: "one", filename: "a.txt" }, { text: "two", filename: "b.txt" }, { text: " more" }];
    say("artifact", { name: "both", parts });
    say("done");
  },
  fail: (say) => say("fail", { text: "Out of order" }),
  greet: (say) => say("reply", { text: "Good day" }),
  pages(say, turn) {
    const page = turn.text.slice("pages ".length);
    const drawing = `<svg xmlns="http://www.w3.org/2000/svg" onload="window.ran=1">${page}</svg>`;
    say("progress", { text: page });
    say("artifact", { name: page, parts: [{ text: page, mediaType: "text/html" }] });
    say("artifact", { name: "page", parts: [{ raw: base64(page), mediaType: "text/html", filename: "page.html" }] });
    say("artifact", { parts: [{ raw: base64(drawing), mediaType: "image/svg+xml", filename: "drawing.svg" }] });
    say("artifact", { parts: [{ raw: base64(drawing), mediaType: "image/png", filename: "disguised.png" }] });
    say("done", { text: page });
  },
  echo(say, turn) {
    say("artifact", { name: "echo", parts: turn.message.parts });
    say("done");
  },
};

createInterface({ input: process.stdin }).on("line", (line) => {
  const turn = JSON.parse(line);
  const say = (type, fields) => console.log(JSON.stringify({ id: turn.id, type, ...fields }));
  if (turn.type === "turn") {
    const word = (turn.history[0]?.parts[0].text ?? turn.text).split(" ")[0].toLowerCase();
    return (plays[word] ?? plays.echo)(say, turn);
  }
  if (turn.type === "approved") held.get(turn.id)(turn.note);
  held.delete(turn.id);
});
