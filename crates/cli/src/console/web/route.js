// Addresses of views, which live in the URL's hash.

/** @param {string[]} path @param {Record<string, string | undefined>} query */
export function href(path, query = {}) {
  const given = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) if (value) given.set(name, value);
  return `#/${path.map(encodeURIComponent).join("/")}${given.size ? `?${given}` : ""}`;
}

/** Notes a view's state in the address, without opening the view again. @param {string} hash */
export function remember(hash) {
  if (hash !== location.hash) history.replaceState(null, "", hash);
}

export function currentRoute() {
  const [, path = "", query = ""] = /^#\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  try {
    return { path: path.split("/").filter(Boolean).map(decodeURIComponent), query: new URLSearchParams(query) };
  } catch {
    return { path: [path], query: new URLSearchParams() };
  }
}
