// Reads from the server that served this script, wherever it is mounted.

/** @typedef {Record<string, string | number | boolean | undefined>} Query */
/** @typedef {<T>(path: string[], query?: Query) => Promise<T>} Read */

const ROOT = new URL("..", import.meta.url);
const TOKEN_KEY = `streambook token ${ROOT.pathname}`;
const TIMEOUT_MS = 60_000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  /** @param {string} secret */
  set: (secret) => sessionStorage.setItem(TOKEN_KEY, secret),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/** A refusal or a fault that has an explanation, unlike a lost connection. */
export class Problem extends Error {
  /**
   * @param {number} status
   * @param {{ code?: string, detail?: string }} body
   */
  constructor(status, { code, detail }) {
    super(detail ?? `the server answered ${status}`);
    this.status = status;
    this.code = code;
  }
}

/**
 * A browser would strip `.` and `..` out of a path, so the server takes them with a `~` in front.
 * @param {string} name
 */
const segment = (name) => (/^~*\.{0,2}$/.test(name) ? `~${name}` : encodeURIComponent(name));

/**
 * Gets the JSON at a path under `/v1`. JSON Lines come as an array.
 * @type {Read}
 */
export const get = async (path, query = {}) => {
  const url = new URL(["v1", ...path].map(segment).join("/"), ROOT);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined && value !== "") url.searchParams.set(name, String(value));
  }
  const secret = token.get();
  const headers = new Headers(secret ? { Authorization: `Bearer ${secret}` } : {});
  // With the cache on, a browser holds a request back until an earlier one for the same URL ends.
  const response = await fetch(url, { headers, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Problem(response.status, await response.json().catch(() => ({})));
  const isLines = response.headers.get("Content-Type") === "application/x-ndjson";
  return isLines ? readLines(response) : response.json();
};

/**
 * An answer that fails after its first line ends with a problem.
 * @param {Response} response
 */
async function readLines(response) {
  const lines = (await response.text()).split("\n").filter(Boolean);
  const items = JSON.parse(`[${lines.join(",")}]`);
  const problem = items.at(-1)?.problem;
  if (problem) throw new Problem(problem.status, problem);
  return items;
}

/**
 * Returns a reader of one tenant's routes, as they are now or as of an entry.
 * @param {string} tenant
 * @param {number} [index]
 * @returns {Read}
 */
export const tenantReader = (tenant, index) => (path, query) =>
  get(["tenants", tenant, ...path], { ...query, at_index: index });

/**
 * Gives null for a record that does not exist, or no longer does.
 * @template T
 * @param {Promise<T>} answer
 * @returns {Promise<T | null>}
 */
export async function optional(answer) {
  try {
    return await answer;
  } catch (error) {
    if (error instanceof Problem && [404, 410].includes(error.status)) return null;
    throw error;
  }
}

/** @param {Error} error */
export const explain = (error) => (error instanceof Problem ? error.message : "the server does not answer");
