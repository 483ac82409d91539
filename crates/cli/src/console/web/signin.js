// The sign-in view.

/** @import { Session } from "./types.js" */
import { toBase64 } from "./bytes.js";
import { fill, h } from "./dom.js";
import { keepCredentials, sessionFor } from "./http.js";
import { beginLogin } from "./openid.js";
import { failure, field, form, notice, switcher } from "./widgets.js";

/** @param {string} autocomplete */
const secret = (autocomplete = "off") => h("input", { type: "password", required: true, autocomplete });

/** @param {HTMLInputElement} input */
function headerValue(input) {
  const value = input.value.trim();
  if (/^[ -~]+$/.test(value)) return value;
  throw new Error("That has characters that a key or token cannot have. Check what you pasted.");
}

/** @type {{scheme: string, name: string, make: () => {fields: Node[], headers: () => Record<string, string>}}[]} */
const WAYS = [
  {
    scheme: "apiKey",
    name: "API key",
    make() {
      const key = secret();
      return { fields: [field("API key", key)], headers: () => ({ "X-API-Key": headerValue(key) }) };
    },
  },
  {
    scheme: "basic",
    name: "Password",
    make() {
      const user = h("input", { required: true, autocomplete: "username", autocapitalize: "none" });
      const password = secret("current-password");
      const pair = () => toBase64(new TextEncoder().encode(`${user.value}:${password.value}`));
      const fields = [field("User", user), field("Password", password)];
      return { fields, headers: () => ({ Authorization: `Basic ${pair()}` }) };
    },
  },
  {
    scheme: "bearer",
    name: "Token",
    make() {
      const token = secret();
      const headers = () => ({ Authorization: `Bearer ${headerValue(token).replace(/^Bearer /i, "")}` });
      return { fields: [field("Bearer token", token)], headers };
    },
  },
];

/** @param {(typeof WAYS)[number]} way @param {boolean} primary @param {(session: Session) => void} enter */
function wayIn(way, primary, enter) {
  const { fields, headers } = way.make();
  async function submit() {
    const session = await sessionFor(headers());
    if (!session.signedIn) throw new Error(session.problem ?? "The server did not take these credentials.");
    keepCredentials(headers());
    enter(session);
  }
  return form(submit, fields, h("button", { class: `button ${primary ? "primary" : ""}` }, "Sign in"));
}

/** @param {Session} session @param {unknown} problem @param {(session: Session) => void} enter */
export function signInView(session, problem, enter) {
  const ways = WAYS.filter((way) => session.schemes.includes(way.scheme));
  const chosen = h("div");
  /** @param {string} name */
  function choose(name) {
    const way = ways.find((own) => own.name === name);
    fill(chosen, way && wayIn(way, !session.login, enter));
  }
  const choice = switcher(
    "Way to sign in",
    ways.map((way) => way.name),
    choose,
  );
  const certificate = "This server takes client certificates. Install yours in the browser, then reload this page.";
  return h(
    "main",
    { class: "signin" },
    h(
      "div",
      { class: "panel stack" },
      h("img", { src: "icon.svg", alt: "", width: 40, height: 40 }),
      h("div", {}, h("h1", {}, "Sign in to errand"), h("p", { class: "lead" }, session.url)),
      problem ? failure(problem) : null,
      session.login && form(beginLogin, h("button", { class: "button primary" }, "Continue with OpenID")),
      session.login && ways.length > 0 && h("div", { class: "or" }, "or"),
      ways.length > 1 && choice,
      chosen,
      session.schemes.includes("certificate") && notice("plain", certificate),
      session.signedIn && h("a", { href: "./" }, "Go on without signing in"),
    ),
    h("p", { class: "muted" }, "Your credentials stay in this tab, until you close it or sign out."),
  );
}
