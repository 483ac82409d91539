// Signs in at an OpenID provider, by an authorization code with PKCE.

import { randomHex, toBase64 } from "./bytes.js";
import { json, keepCredentials } from "./http.js";

const PENDING = "errand.login";

/** Leaves for the provider. */
export async function beginLogin() {
  if (!isSecureContext) throw new Error("OpenID sign-in needs HTTPS.");
  keepCredentials(null);
  const { url, redirectUri } = await json("api/login");
  // The verifier is kept by origin, so the provider has to send the user back to this one.
  if (new URL(redirectUri).origin !== location.origin)
    throw new Error(`Open the console at ${redirectUri} to sign in.`);
  const target = new URL(url);
  if (!/^https?:$/.test(target.protocol)) throw new Error("The provider's address is not a web address.");
  const [state, verifier] = [randomHex(16), randomHex(32)];
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier)));
  target.searchParams.set("state", state);
  target.searchParams.set("code_challenge", toBase64(digest).replace(/\+/g, "-").replace(/\//g, "_").replace(/=/g, ""));
  target.searchParams.set("code_challenge_method", "S256");
  sessionStorage.setItem(PENDING, JSON.stringify({ state, verifier, hash: location.hash }));
  location.assign(target);
}

/** Keeps the token, if the provider has just sent the user back. */
export async function finishLogin() {
  const given = new URLSearchParams(location.search);
  if (!given.has("code") && !given.has("error")) return;
  const pending = JSON.parse(sessionStorage.getItem(PENDING) ?? "null");
  sessionStorage.removeItem(PENDING);
  history.replaceState(null, "", location.pathname + (pending?.hash ?? ""));
  if (!pending || pending.state !== given.get("state")) throw new Error("That sign-in did not begin in this tab.");
  if (given.has("error")) {
    throw new Error(`The provider did not sign you in: ${given.get("error_description") ?? given.get("error")}`);
  }
  const { accessToken } = await json("api/token", { body: { code: given.get("code"), verifier: pending.verifier } });
  keepCredentials({ Authorization: `Bearer ${accessToken}` });
}
