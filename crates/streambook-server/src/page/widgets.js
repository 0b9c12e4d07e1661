// The elements that screens are made of.

/** @import { Content } from "./dom.js" */
/** @import { Address } from "./address.js" */

import { currentAddress, hrefWith } from "./address.js";
import { el } from "./dom.js";
import { printable, words } from "./format.js";

/**
 * A heading, the content of a row's cell, and the cell's class.
 * @template T
 * @typedef {[string, (row: T) => Content, string?]} Column
 */

/**
 * A user's text, with its spaces kept, and unable to reorder its neighbours.
 * @param {string} value
 */
export const text = (value) => el("bdi", {}, printable(value));

/** @param {...Content} content */
export const soft = (...content) => el("span", { class: "soft" }, content);

/** @param {...Content} content */
export const note = (...content) => el("small", {}, content);

/** @param {...Content} content */
export const paragraph = (...content) => el("p", {}, content);

/** @param {...Content} content */
export const empty = (...content) => el("p", { class: "empty" }, content);

/** @param {string} state */
export const badge = (state) => el("span", { class: `badge ${state}` }, words(state));

/**
 * @param {string} href
 * @param {...Content} content
 */
export const link = (href, ...content) => el("a", { href }, content);

/**
 * @param {Content[]} items
 * @param {string} separator
 * @returns {Content[]}
 */
export const joined = (items, separator) =>
  items.filter(Boolean).map((item, position) => [position > 0 && separator, item]);

/**
 * The heading of a screen.
 * @param {string} kind
 * @param {...Content} name
 */
export const title = (kind, ...name) => el("header", { class: "title" }, note(kind), el("h2", {}, name));

/**
 * @param {string} heading
 * @param {Content} controls
 * @param {...Content} content
 */
export function panel(heading, controls, ...content) {
  const top = el("header", {}, el("h3", {}, heading), controls);
  return el("section", { class: "panel", "aria-label": heading }, top, content);
}

/**
 * Lists names with their values, but for those whose value is missing.
 * @param {[Content, Content][]} pairs
 */
export function facts(pairs) {
  return el(
    "dl",
    {},
    pairs.map(([name, value]) => value && [el("dt", {}, name), el("dd", {}, value)]),
  );
}

/**
 * @param {[string, string][]} fields
 * @returns {[Content, Content][]}
 */
export const fieldFacts = (fields) => fields.map(([name, value]) => [el("code", {}, text(name)), text(value)]);

/**
 * On a narrow screen each cell shows its own heading, unless its class is `lead` or `main`.
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {Content} [whenEmpty]
 */
export function table(columns, rows, whenEmpty) {
  if (rows.length === 0) return empty(whenEmpty);
  const headings = columns.map(([heading, , kind]) => el("th", { scope: "col", class: kind }, heading));
  /** @param {T} row */
  const cells = (row) =>
    columns.map(([heading, cell, kind]) => el("td", { class: kind, "data-heading": heading }, cell(row)));
  const body = rows.map((row) => el("tr", {}, cells(row)));
  return el("table", {}, el("thead", {}, el("tr", {}, headings)), el("tbody", {}, body));
}

/**
 * Links that each set a parameter of the address to one value.
 * @param {string} parameter
 * @param {[string | undefined, Content][]} options
 */
export function choices(parameter, options) {
  const chosen = currentAddress()[parameter];
  const links = options.map(([value, label]) =>
    el("a", { href: hrefWith({ [parameter]: value }), "aria-current": value === chosen }, label),
  );
  return el("div", { class: "choices" }, links);
}

/**
 * Shows the exact filters that the address holds, each as a link that removes it.
 * @param {Address} filters
 */
export function activeFilters(filters) {
  const links = Object.entries(filters).map(
    ([name, value]) =>
      value &&
      el(
        "a",
        { href: hrefWith({ [name]: undefined }), title: "Remove this filter" },
        `${words(name)}: `,
        text(value),
        " ×",
      ),
  );
  return el("div", { class: "choices filters" }, links);
}
