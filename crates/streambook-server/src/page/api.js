// Calls to the server that served this script, wherever it is mounted.

const ROOT = new URL("..", import.meta.url);
const TOKEN_KEY = `streambook token ${ROOT.pathname}`;
const PATIENCE_MS = 20_000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (secret) => sessionStorage.setItem(TOKEN_KEY, secret),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/** The server answered, and said no. */
export class Problem extends Error {
  constructor(status, { code, detail }) {
    super(detail ?? `the server answered ${status}`);
    Object.assign(this, { status, code });
  }
}

// A browser would strip `.` and `..` out of a path, so the server takes them with a `~` in front.
const segment = (name) => (/^~*\.{0,2}$/.test(name) ? `~${name}` : encodeURIComponent(name));

/** The JSON at these segments under `/v1/tenants`. Empty query parameters are left out. */
export async function get(segments, query = {}) {
  const url = new URL(["v1", "tenants", ...segments].map(segment).join("/"), ROOT);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.ok) return response.json();
  throw new Problem(response.status, await response.json().catch(() => ({})));
}
