// Writes calls to an agent for the user to copy. A card is a stranger's text, so all that comes from it is quoted.

/** @import { Card } from "./types.js" */

/** Control characters act on a terminal even inside quotes, and the others hide what a line says. */
const UNPRINTABLE = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;
const WEB = /^https?:\/\//i;

/** One word of a POSIX shell. @param {string} text */
export function shellWord(text) {
  const printable = text.replace(UNPRINTABLE, " ");
  return /^[\w/][\w@%+:,./-]*$/.test(printable) ? printable : `'${printable.replaceAll("'", "'\\''")}'`;
}

/** @param {string} text */
const rustString = (text) => `"${text.replace(UNPRINTABLE, " ").replace(/["\\]/g, "\\$&")}"`;

/** @param {string} name @param {string} value */
const option = (name, value) => `${name}${value.startsWith("-") ? "=" : " "}${shellWord(value)}`;

/** How each tool gives the credentials of the card's first requirement. @param {Card} card */
function credentialsFor(card) {
  const names = Object.keys(card.securityRequirements?.[0]?.schemes ?? {});
  return names.map((name) => {
    const scheme = card.securitySchemes?.[name] ?? {};
    const key = scheme.apiKeySecurityScheme;
    if (key) {
      // curl would read a file for a name that begins with @.
      const field = /^[\w.-]+$/.test(key.name) ? key.name : "X-API-Key";
      const place = { query: `--url-query "${field}=$API_KEY"`, cookie: `-b "${field}=$API_KEY"` }[key.location];
      const curl = typeof place === "string" ? place : `-H "${field}: $API_KEY"`;
      return { errand: '--api-key "$API_KEY"', curl, rust: '.api_key(std::env::var("API_KEY")?)' };
    }
    if (scheme.mtlsSecurityScheme) {
      return {
        errand: "--tls-cert chain.pem --tls-key key.pem",
        curl: "--cert chain.pem --key key.pem",
        rust: '.certificate(&std::fs::read_to_string("chain.pem")?, &std::fs::read_to_string("key.pem")?)?',
      };
    }
    if (scheme.httpAuthSecurityScheme?.scheme.toLowerCase() === "basic") {
      const rust = '.basic(&std::env::var("LOGIN")?, &std::env::var("PASSWORD")?)';
      return { errand: '--basic "$LOGIN:$PASSWORD"', curl: '-u "$LOGIN:$PASSWORD"', rust };
    }
    const rust = '.bearer(std::env::var("TOKEN")?)';
    return { errand: '--bearer "$TOKEN"', curl: '-H "Authorization: Bearer $TOKEN"', rust };
  });
}

/** @param {Card} card @param {string} text @param {string[]} extensions */
function curl(card, text, extensions) {
  const usable = (card.supportedInterfaces ?? []).filter(({ url }) => WEB.test(url));
  const current = usable.filter(({ protocolVersion }) => !protocolVersion?.startsWith("0."));
  /** @param {string} binding @param {typeof usable} among */
  const by = (binding, among) => among.find(({ protocolBinding }) => protocolBinding === binding);
  const chosen = by("JSONRPC", current) ?? by("HTTP+JSON", current) ?? by("JSONRPC", usable);
  if (!chosen) return null;
  const [old, rest] = [!current.includes(chosen), chosen.protocolBinding === "HTTP+JSON"];
  const message = old
    ? { kind: "message", messageId: "msg-1", role: "user", parts: [{ kind: "text", text }] }
    : { messageId: "msg-1", role: "ROLE_USER", parts: [{ text }] };
  const tenant = chosen.tenant || undefined;
  const method = old ? "message/send" : "SendMessage";
  const body = rest ? { message } : { jsonrpc: "2.0", id: 1, method, params: { tenant, message } };
  const under = `${chosen.url.replace(/\/$/, "")}${tenant ? `/${encodeURIComponent(tenant)}` : ""}`;
  const url = rest ? `${under}/message:send` : chosen.url;
  return [
    `curl ${/[[{]/.test(url) ? "--globoff " : ""}${shellWord(url)}`,
    `-H 'Content-Type: application/json'${old ? "" : " -H 'A2A-Version: 1.0'"}`,
    ...(extensions.length > 0 ? [option("-H", `${old ? "X-" : ""}A2A-Extensions: ${extensions.join(",")}`)] : []),
    ...credentialsFor(card).map((own) => own.curl),
    option("-d", JSON.stringify(body)),
  ].join(" \\\n  ");
}

/** @param {Card} card @param {string} address where the card is @returns {Map<string, string>} by tool */
export function callsTo(card, address) {
  const text = card.skills?.find((skill) => skill.examples?.length)?.examples?.[0] ?? "Hello";
  const required = (card.capabilities?.extensions ?? []).filter((own) => own.required);
  const extensions = required.map((own) => own.uri).filter(Boolean);
  const credentials = credentialsFor(card);
  const errand = [
    `errand send ${option("-a", address)}`,
    ...credentials.map((own) => own.errand),
    ...extensions.map((uri) => option("--extension", uri)),
    text.startsWith("-") ? option("--text-part", text) : shellWord(text),
  ];
  const built = ["errand::Client::builder()", ...credentials.map((own) => own.rust), ".connect"].join("\n    ");
  const connect = `${credentials.length > 0 ? built : "errand::Client::connect"}(${rustString(address)})`;
  const rust = [
    `let client = ${connect}${credentials.length > 0 ? "\n    " : ""}.await?;`,
    ...extensions.map((uri) => `let client = client.with_extension(${rustString(uri)});`),
    `let answer = client.send(${rustString(text)}).await?;`,
    'println!("{}", answer.text());',
  ];
  const calls = new Map([["errand", errand.join(" \\\n  ")]]);
  const byCurl = curl(card, text, extensions);
  if (byCurl) calls.set("curl", byCurl);
  return calls.set("Rust", rust.join("\n"));
}
