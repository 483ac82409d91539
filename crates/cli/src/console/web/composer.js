// The form in which a message is written: its text, its files and its skill.

/** @import { Part, Skill } from "./types.js" */
import { toBase64 } from "./bytes.js";
import { fill, h } from "./dom.js";
import { size } from "./format.js";
import { icon } from "./icons.js";
import { button, select } from "./widgets.js";

/** @typedef {{text: string, files: File[], skill: string}} Draft */

/** @param {Draft} draft @returns {Promise<Part[]>} */
export async function partsOf({ text, files }) {
  const read = files.map(async (file) => {
    const raw = toBase64(new Uint8Array(await file.arrayBuffer()));
    return { raw, filename: file.name, mediaType: file.type || "application/octet-stream" };
  });
  return [...(text.trim() ? [{ text }] : []), ...(await Promise.all(read))];
}

export class Composer {
  /** @type {File[]} */
  #files = [];
  #text = h("textarea", { rows: 1, "aria-label": "Message", "data-first": true, dir: "auto" });
  #chips = h("ul", { class: "chips", "aria-label": "Attached files" });
  #send = h("button", { class: "button primary" }, icon("send"), "Send");
  #skill;
  #cancel;

  /** @param {Skill[]} skills @param {{send: (draft: Draft) => void, cancel: () => void}} on */
  constructor(skills, on) {
    /** @type {[string, string][]} */
    const options = skills.map((skill) => [skill.id, skill.name || skill.id]);
    this.#skill = select("Skill", [["", "Any skill"], ...options], "");
    this.#skill.hidden = skills.length === 0;
    this.#cancel = button("Cancel task", on.cancel, "danger");
    const picker = h("input", { type: "file", multiple: true, hidden: true });
    const attach = button([icon("plus"), "Attach"], () => picker.click(), "quiet");
    const tools = h(
      "div",
      { class: "row" },
      attach,
      picker,
      this.#skill,
      h("span", { class: "spring" }),
      this.#cancel,
      this.#send,
    );
    this.element = h("form", { class: "composer" }, this.#chips, this.#text, tools);

    picker.addEventListener("change", () => {
      this.#attach(picker.files);
      picker.value = "";
    });
    this.element.addEventListener("dragover", (event) => event.preventDefault());
    this.element.addEventListener("drop", (event) => this.#attach(event.dataTransfer?.files) && event.preventDefault());
    this.#text.addEventListener("paste", (event) => {
      if (!event.clipboardData?.types.includes("text/plain")) this.#attach(event.clipboardData?.files);
    });
    this.#text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.element.requestSubmit();
    });
    this.element.addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.#send.disabled || this.#isEmpty()) return;
      const draft = { text: this.#text.value, files: this.#files, skill: this.#skill.value };
      this.write({ ...draft, text: "", files: [] });
      this.#text.focus();
      on.send(draft);
    });
  }

  /** @param {Draft} draft */
  write({ text, files, skill }) {
    this.#text.value = text;
    this.#skill.value = [...this.#skill.options].some(({ value }) => value === skill) ? skill : "";
    this.#show(files);
  }

  /** Brings back a draft that could not be sent, unless another has been begun. @param {Draft} draft */
  restore(draft) {
    if (this.#isEmpty()) this.write(draft);
  }

  /** @param {"new" | "sending" | "working" | "answer"} mode */
  setMode(mode) {
    const cancelable = mode === "working" || mode === "answer";
    if (!cancelable && document.activeElement === this.#cancel) this.#text.focus();
    this.#cancel.hidden = !cancelable;
    this.#send.disabled = mode === "sending" || mode === "working";
    // A task keeps the skill of its first message.
    this.#skill.disabled = mode !== "new";
    this.#text.placeholder = mode === "answer" ? "Answer the agent" : "Write a message";
  }

  #isEmpty() {
    return !this.#text.value.trim() && this.#files.length === 0;
  }

  /** @param {FileList | null | undefined} files */
  #attach(files) {
    this.#show([...this.#files, ...(files ?? [])]);
    return Boolean(files?.length);
  }

  /** @param {File[]} files */
  #show(files) {
    this.#files = files;
    const chips = files.map((file) => {
      const onclick = () => {
        this.#show(files.filter((own) => own !== file));
        this.#text.focus();
      };
      const remove = h("button", { type: "button", "aria-label": `Remove ${file.name}`, onclick }, icon("close"));
      return h("li", {}, icon("file"), h("bdi", {}, file.name), h("small", {}, size(file.size)), remove);
    });
    fill(this.#chips, chips);
  }
}
