// Values as people read and write them.

/** @type {[number, string][]} */
const UNITS = [
  [86_400_000, "d"],
  [3_600_000, "h"],
  [60_000, "m"],
  [1000, "s"],
  [1, "ms"],
];
/** Control characters, and those that reorder or break the text around them. */
const HAZARDS = /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;
const UTC_TIME = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d(?:\.\d{3})?)?))?(?: UTC|Z)?$/;

/** @param {string} text */
export const printable = (text) => text.replace(HAZARDS, (hazard) => `\\u{${hazard.charCodeAt(0).toString(16)}}`);

/** @param {string} keyword */
export const words = (keyword) => keyword.replaceAll("_", " ");

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {number | null} value */
export const number = (value) => value?.toLocaleString("en") ?? "–";

/**
 * @param {number} count
 * @param {string} one
 * @param {string} many
 */
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

/**
 * Formats a duration in its largest unit and the next, rounded down: `250ms`, `1m`, `3h 20m`.
 * @param {number} ms
 */
export function duration(ms) {
  const [largest, next] = UNITS.filter(([size]) => ms >= size);
  if (!largest) return "0s";
  const [size, unit] = largest;
  const rest = next && next[0] >= 1000 ? Math.floor((ms % size) / next[0]) : 0;
  return `${Math.floor(ms / size)}${unit}${rest ? ` ${rest}${next[1]}` : ""}`;
}

/**
 * @param {number} at
 * @param {number} now
 */
export function ago(at, now) {
  if (Math.abs(now - at) < 1000) return "just now";
  return at < now ? `${duration(now - at)} ago` : `in ${duration(at - now)}`;
}

/** @param {number} at */
export function time(at) {
  const date = new Date(at);
  return Number.isNaN(date.getTime())
    ? String(at)
    : `${date.toISOString().replace("T", " ").slice(0, -".000Z".length)} UTC`;
}

/**
 * Reads a date, or a date and a time, in UTC. Anything else gives NaN.
 * @param {string} text
 */
export function parseTime(text) {
  const [, date, clock = "00:00"] = text.match(UTC_TIME) ?? [];
  const at = date ? Date.parse(`${date}T${clock}Z`) : NaN;
  // A browser reads February 30 as a day in March.
  return time(at).startsWith(date) ? at : NaN;
}

/**
 * Lists the values that are set in nested objects, as text, by their dotted paths.
 * @param {unknown} value
 * @param {string[]} path
 * @returns {[string, string][]}
 */
export function dottedFields(value, path = []) {
  if (value === null || value === undefined) return [];
  if (typeof value !== "object" || Array.isArray(value)) return [[path.join("."), plain(value)]];
  return Object.entries(value).flatMap(([name, field]) => dottedFields(field, [...path, name]));
}

/**
 * Formats a string without its quotes, and anything else as JSON.
 * @param {unknown} value
 */
export const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));
