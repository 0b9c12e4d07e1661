// The names of records, and links to their screens.

/** @import { FeedKey, Identifier, StreamEntry, Table } from "./types.js" */

import { hrefTo, hrefWith } from "./address.js";
import { el } from "./dom.js";
import { number } from "./format.js";
import { link, soft, text } from "./widgets.js";

/** The properties that give a logical name, in order of precedence. */
const LOGICAL_NAME_KEYS = ["lakestream.source.logical.name", "lakestream.kafka.topic.name"];

/**
 * Leaves out every other field.
 * @param {FeedKey} feed
 * @returns {FeedKey}
 */
export const keyOf = ({ exchange, market_type, symbol, datatype }) => ({ exchange, market_type, symbol, datatype });

/** @param {FeedKey} feed */
export const feedName = ({ exchange, market_type, symbol, datatype }) => [
  [text(exchange), "/", text(market_type), "/"],
  [el("b", {}, text(symbol)), "/", text(datatype)],
];

/** @param {FeedKey} feed */
export const feedLink = (feed) => link(hrefTo({ view: "feed", ...keyOf(feed) }), feedName(feed));

/** @param {string} namespace */
export const namespaceLink = (namespace) => link(hrefTo({ view: "namespace", namespace }), text(namespace));

/** @param {Identifier} id */
export const streamHref = ({ namespace, name }) => hrefTo({ view: "stream", namespace, name });

/** @param {Identifier} id */
export const streamLink = (id) => link(streamHref(id), text(id.namespace), "/", text(id.name));

/** @param {StreamEntry} stream */
export function logicalName({ identifier, properties }) {
  return LOGICAL_NAME_KEYS.map((key) => properties[key]).find((name) => name?.trim()) ?? identifier.name;
}

/** @param {Identifier} table */
export const tableName = ({ namespace, name }) => [text(namespace), ".", text(name)];

/** @param {Table} table */
export function tableLink({ catalog, table_identifier: id }) {
  const href = hrefTo({ view: "tables", catalog, table_namespace: id.namespace, table_name: id.name });
  return [link(href, tableName(id)), soft(" in ", text(catalog))];
}

/**
 * Links to this screen as it was just after an entry.
 * @param {number} index
 */
export function entryLink(index) {
  return el(
    "a",
    { href: hrefWith({ at: String(index) }), title: "See the catalog as of this entry" },
    `entry ${number(index)}`,
  );
}
