// The calls of a chat as they went over the wire, with credentials masked.

import { parseExactly } from "./a2a.js";
import { fill, h } from "./dom.js";
import { clipped, count, duration } from "./format.js";
import { credentials } from "./http.js";
import { batched } from "./pace.js";
import { codeBlock, fold } from "./widgets.js";

const CALLS_KEPT = 40;
/** How many of a stream's first events are kept, and how many of its last. */
const EVENTS_KEPT = 25;

/** @param {string} text */
function pretty(text) {
  /** @param {string} _ @param {unknown} value */
  const short = (_, value) =>
    typeof value === "string" && value.length > 2000
      ? `${value.slice(0, 200)}… (${count(value.length, "character")})`
      : value;
  try {
    return clipped(JSON.stringify(parseExactly(text), short, 2), 100_000);
  } catch {
    return clipped(text, 2000);
  }
}

/** An answer's kind, and a few words of it. @param {string} text @returns {[string, string]} */
function summary(text) {
  try {
    const { result, error } = JSON.parse(text);
    if (error) return ["error", String(error.message)];
    const kind = ["task", "message", "statusUpdate", "artifactUpdate"].find((own) => result[own]);
    const body = kind ? result[kind] : result;
    const part = (body.artifact ?? body).parts?.[0];
    const said =
      part &&
      (part.text === undefined ? (part.filename ?? part.mediaType ?? "data") : JSON.stringify(part.text.slice(0, 80)));
    return [kind ?? "result", body.status?.state.replace("TASK_STATE_", "") ?? said ?? ""];
  } catch {
    return ["body", ""];
  }
}

/** @param {string} arrow @param {[string, string]} words @param {() => string} whole */
function line(arrow, [kind, detail], whole) {
  const label = [h("span", { class: "arrow" }, arrow), h("b", {}, kind), h("span", { class: "detail" }, detail)];
  return fold(label, () => codeBlock(whole()));
}

export class Wire {
  #calls = h("ol");
  #idle = h("p", { class: "muted" }, "Each request, and each event that answers it, appears here.");
  scroller = h("div", { class: "scroller", tabindex: 0 }, h("div", {}, this.#idle, this.#calls));
  element = h("aside", { class: "wire", "aria-label": "Wire" }, h("h2", {}, "Wire"), this.scroller);

  /** @param {string} method @param {string} path @param {Record<string, string>} headers @param {string} body */
  begin(method, path, headers, body) {
    const masked = Object.entries(credentials()).map(([name, value]) => {
      return [name, `${name === "Authorization" ? `${value.split(" ")[0]} ` : ""}••••••••`];
    });
    const fields = [["Content-Type", "application/json"], ...Object.entries(headers), ...masked];
    const target = `POST ${new URL(path, location.href).pathname}`;
    const sent = `${[target, ...fields.map((own) => own.join(": "))].join("\n")}\n\n${pretty(body)}`;
    const [outcome, first, gap, last] = [h("small"), h("div"), h("p", { class: "muted" }), h("div")];
    const title = h("div", { class: "row" }, h("h3", {}, method), outcome);
    this.#idle.remove();
    this.#calls.append(
      h(
        "li",
        {},
        title,
        line("→", ["request", target], () => sent),
        first,
        gap,
        last,
      ),
    );
    if (this.#calls.childElementCount > CALLS_KEPT) this.#calls.firstChild?.remove();

    const began = performance.now();
    /** @type {string[]} */
    const unshown = [];
    let [events, status] = [0, "No answer"];
    function draw() {
      for (const text of unshown.splice(0)) {
        (first.childElementCount < EVENTS_KEPT ? first : last).append(line("←", summary(text), () => pretty(text)));
      }
      while (last.childElementCount > EVENTS_KEPT) last.firstChild?.remove();
      if (events > 2 * EVENTS_KEPT) fill(gap, `${count(events - 2 * EVENTS_KEPT, "event")} left out`);
    }
    const soon = batched(draw, () => 100);
    return {
      /** @param {Response} response */
      answered(response) {
        status = `HTTP ${response.status}`;
        fill(outcome, status);
      },
      /** @param {string} text */
      received(text) {
        if (unshown.push(text) > EVENTS_KEPT) unshown.shift();
        if (++events <= EVENTS_KEPT) draw();
        else soon();
      },
      ended() {
        draw();
        fill(
          outcome,
          [status, events > 1 && count(events, "event"), duration(performance.now() - began)]
            .filter(Boolean)
            .join(" · "),
        );
      },
    };
  }
}
