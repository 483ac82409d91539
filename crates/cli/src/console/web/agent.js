// An agent's page: what its card says, what is wrong with it, and how to call it.

/** @import { Card, Entry, Finding, Requirement, Scheme, Skill, Visit } from "./types.js" */
import { Agent } from "./a2a.js";
import { callsTo } from "./calls.js";
import { fill, h, outsideLink } from "./dom.js";
import { FEATURES, marks, SIGNATURES } from "./entry.js";
import { capitalised, dateOf } from "./format.js";
import { icon } from "./icons.js";
import { askToRemove } from "./register.js";
import { detailOf } from "./registry.js";
import { href } from "./route.js";
import { badge, button, codeBlock, crumbs, facts, fold, heading, notice, panel, switcher, tags } from "./widgets.js";

/** @param {Requirement[]} requirements */
function scopesOf(requirements = []) {
  return [...new Set(requirements.flatMap((own) => Object.values(own.schemes ?? {}).flatMap((own) => own.list ?? [])))];
}

/** @param {Skill} skill @param {string | null} hosted the agent's name, if it can be chatted with */
function skillItem(skill, hosted) {
  const examples = (skill.examples ?? []).map((text) => {
    if (!hosted) return h("span", { class: "example", dir: "auto" }, text);
    const attributes = { class: "example", href: href(["chat", hosted], { skill: skill.id, text }) };
    return h("a", attributes, icon("chat"), h("span", { dir: "auto" }, text));
  });
  const scopes = scopesOf(skill.securityRequirements).map((scope) => badge(`Needs ${scope}`, "warn"));
  const name = [h("h3", {}, skill.name || skill.id), h("code", { class: "muted" }, skill.id)];
  return h(
    "li",
    {},
    h("div", { class: "row" }, name, scopes, tags(skill.tags ?? [])),
    h("p", { dir: "auto" }, skill.description),
    examples.length > 0 && h("div", { class: "row tight" }, examples),
  );
}

/** @param {Scheme} scheme */
function schemeInWords({ apiKeySecurityScheme: key, httpAuthSecurityScheme: http, ...other }) {
  if (key) return `API key in the ${key.location} ${key.name}`;
  if (http) return `HTTP ${capitalised(http.scheme)}`;
  if (other.openIdConnectSecurityScheme) return "OpenID Connect token";
  if (other.oauth2SecurityScheme) return "OAuth 2.0 token";
  return other.mtlsSecurityScheme ? "Client certificate" : "A scheme that the card does not describe";
}

/** @param {Card} card @param {Entry} entry */
function securityPanel(card, entry) {
  const ways = (card.securityRequirements ?? []).map((way) => {
    const schemes = Object.keys(way.schemes ?? {}).map((name) => schemeInWords(card.securitySchemes?.[name] ?? {}));
    return schemes.join(" with ") || "No credentials";
  });
  const items = [...new Set(ways)].map((way, index) =>
    h("div", {}, index > 0 && h("span", { class: "muted" }, "or "), way),
  );
  const signature = SIGNATURES.get(entry.metadata.signature);
  return panel(
    "Security",
    facts([
      ["Callers give", items.length > 0 ? items : "No credentials"],
      ["Scopes", tags(scopesOf(card.securityRequirements))],
      ["Signature", signature && [badge(signature[0], signature[1]), h("p", { class: "muted" }, signature[2])]],
    ]),
  );
}

/** @param {Finding[]} findings */
function findingsPanel(findings) {
  const items = findings.map(({ severity, section, place, problem, remedy }) => {
    const mark = badge(capitalised(severity), severity === "error" ? "bad" : severity === "warning" ? "warn" : "plain");
    const where = h("div", { class: "row" }, mark, h("code", {}, place), section && h("small", {}, `§ ${section}`));
    return h("li", {}, where, h("p", {}, capitalised(problem)), h("p", { class: "muted" }, capitalised(remedy)));
  });
  const none = h("p", { class: "muted" }, "Nothing in the card departs from the specification.");
  return panel("Check findings", items.length > 0 ? h("ul", { class: "items" }, items) : none);
}

/** @param {Card} card @param {string} address */
function callsPanel(card, address) {
  const calls = callsTo(card, address);
  const shown = h("div");
  const choice = switcher("Tool", [...calls.keys()], (tool) => fill(shown, codeBlock(calls.get(tool) ?? "")));
  return panel("Call it", choice, shown);
}

/** @param {Entry} entry @param {Card | null} card */
function aboutPanel(entry, card) {
  const provider = entry.metadata.provider;
  const bindings = (card?.supportedInterfaces ?? []).map(
    (own) => `${own.protocolBinding} ${own.protocolVersion ?? ""}`,
  );
  return panel(
    "About",
    facts([
      ["Provider", provider && outsideLink(card?.provider?.url ?? "", provider)],
      ["Version", entry.version],
      ["Imported from", entry.metadata.catalog],
      ["Type", !card && h("code", {}, entry.type)],
      [
        "Capabilities",
        card && tags([...FEATURES].filter(([name]) => entry.features?.includes(name)).map(([, label]) => label)),
      ],
      ["Bindings", tags([...new Set(bindings)])],
      ["Takes", tags(card?.defaultInputModes ?? [])],
      ["Gives", tags(card?.defaultOutputModes ?? [])],
      ["Tags", !card && tags(entry.tags ?? [])],
      ["Docs", card?.documentationUrl && outsideLink(card.documentationUrl, card.documentationUrl)],
      ["Address", entry.url && outsideLink(entry.url, entry.url)],
      ["Identifier", h("code", {}, entry.identifier)],
      ["Updated", entry.updatedAt && Date.parse(entry.updatedAt) > 0 && dateOf(entry.updatedAt)],
    ]),
  );
}

/** @param {Card} card */
function extensionsPanel(card) {
  const items = (card.capabilities?.extensions ?? []).map(({ uri, required, description }) => {
    const name = h("div", { class: "row" }, h("code", {}, uri), required && badge("Required", "warn"));
    return h("li", {}, name, h("small", {}, description));
  });
  return items.length > 0 && panel("Extensions", h("ul", { class: "items" }, items));
}

/** @param {Visit} visit */
export async function agentView({ session, path, signal }) {
  const { entry, findings, problem, unreachableSince, card: listed } = await detailOf(path[1], signal);
  const { name, origin } = entry.metadata;
  const hosted = origin === "hosted" ? name : null;
  const card = hosted && listed ? await new Agent(hosted, listed).fullCard(signal) : listed;
  const cardUrl = /^https?:\/\//i.test(entry.url ?? "") ? entry.url : undefined;
  const address = hosted ? `${session.url.replace(/\/$/, "")}/agents/${hosted}` : (cardUrl ?? "agent-card.json");

  const actions = [
    session.mayRegister &&
      ["registered", "imported"].includes(origin) &&
      button("Remove", () => askToRemove(entry), "danger"),
    hosted && h("a", { class: "button", href: href(["tasks"], { agent: hosted }) }, "View tasks"),
    hosted && h("a", { class: "button primary", href: href(["chat", hosted]) }, icon("chat"), "Chat"),
  ];
  const since = unreachableSince ? ` since ${dateOf(unreachableSince)}` : "";
  const skills = (card?.skills ?? []).map((skill) => skillItem(skill, hosted));
  const proxy = h("code", {}, `proxy = ${JSON.stringify(address)}`);
  const elsewhere = [
    h("p", {}, "This agent runs elsewhere. To chat with it here, host it with this line in an agent of errand.toml:"),
    proxy,
  ];
  const source = card ?? entry;
  const raw = fold(card ? "The card as JSON" : "The entry as JSON", () => codeBlock(JSON.stringify(source, null, 2)));
  const main = card
    ? [
        panel(
          "Skills",
          skills.length > 0 ? h("ul", { class: "items" }, skills) : h("p", { class: "muted" }, "The card lists none."),
        ),
        callsPanel(card, address),
        !hosted && notice("plain", elsewhere),
        findingsPanel(findings),
      ]
    : notice("plain", "This entry has no A2A card here, so there are no skills or calls to show.");
  return h(
    "div",
    { class: "stack" },
    heading(entry.displayName, {
      above: crumbs(["Catalog", "#/"]),
      beside: marks(entry),
      below: entry.description,
      actions,
    }),
    !entry.metadata.reachable && notice("warn", h("strong", {}, `Unreachable${since}. `), capitalised(problem ?? "")),
    h(
      "div",
      { class: "columns" },
      h("div", { class: "stack" }, main, h("div", { class: "panel" }, raw)),
      h(
        "div",
        { class: "stack" },
        aboutPanel(entry, card),
        card && [securityPanel(card, entry), extensionsPanel(card)],
      ),
    ),
  );
}
