// An OpenID provider whose access tokens are JWTs for the audience `agents`. It prints its URL once it listens.
// A request to /rotate gives it a new signing key, and /visit?url=… plays a user who signs in there and agrees.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

console.info = console.warn = () => {}; // It comments on each setting that is left as it comes.
const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;

const machine = { client_id: "machine", client_secret: "hunter2", grant_types: ["client_credentials"] };
const terminal = {
  client_id: "terminal",
  application_type: "native",
  token_endpoint_auth_method: "none",
  redirect_uris: ["http://127.0.0.1/callback"],
  grant_types: ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
};
const resourceIndicators = {
  defaultResource: () => "urn:agents",
  useGrantedResource: () => true,
  getResourceServerInfo: () => ({ scope: "use", audience: "agents", accessTokenFormat: "jwt", accessTokenTTL: 3 }),
};

function withNewKey() {
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
  return new Provider(issuer, {
    jwks: { keys: [{ ...key, kid: randomUUID() }] },
    clients: [{ ...machine, redirect_uris: [], response_types: [] }, terminal],
    cookies: { keys: ["test"] },
    features: { clientCredentials: { enabled: true }, deviceFlow: { enabled: true }, resourceIndicators },
  }).callback();
}

async function visit(start) {
  const cookies = new Map();
  for (let [url, body] = [start]; url; ) {
    const headers = { cookie: [...cookies.values()].join("; ") };
    const response = await fetch(url, { method: body ? "POST" : "GET", body, headers, redirect: "manual" });
    for (const [cookie] of response.headers.getSetCookie().map((own) => own.split(";"))) {
      cookies.set(cookie.split("=")[0], cookie);
    }
    const page = await response.text();
    const action = page.match(/<form[^>]* action="([^"]*)"/)?.[1];
    const hidden = [...page.matchAll(/type="hidden" name="(\w+)" value="([^"]*)"/g)].map((own) => own.slice(1));
    const next = response.headers.get("location") ?? action;
    body = response.headers.has("location") ? undefined : new URLSearchParams(hidden);
    body?.set("login", "alice");
    url = next && new URL(next, url);
  }
}

let provider = withNewKey();
server.on("request", async (request, response) => {
  const { pathname, searchParams } = new URL(request.url, issuer);
  if (pathname === "/rotate") provider = withNewKey();
  else if (pathname === "/visit") await visit(searchParams.get("url"));
  else return provider(request, response);
  response.end();
});
console.log(issuer);
