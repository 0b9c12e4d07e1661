// The list of namespaces, and one namespace with its streams.

/** @import { Context, Draw } from "../screens.js" */
/** @import { Namespace, Page, StreamEntry, Tombstone } from "../types.js" */
/** @import { Column } from "../widgets.js" */

import { optional } from "../client.js";
import { el } from "../dom.js";
import { counted, dottedFields, plain, time } from "../format.js";
import { logicalName, namespaceLink, streamHref } from "../names.js";
import { pageLinks, readPage } from "../paging.js";
import { badge, empty, facts, fieldFacts, link, panel, soft, table, text, title } from "../widgets.js";

/** @type {Column<Namespace>[]} */
const NAMESPACE_COLUMNS = [
  ["Namespace", ({ name }) => namespaceLink(name), "main"],
  [
    "Policy",
    ({ materialization: policy }) =>
      policy
        ? ["its own", policy.catalog_ref ? [", to ", text(plain(policy.catalog_ref))] : null]
        : soft("the default"),
  ],
  ["Properties", ({ properties }) => soft(counted(Object.keys(properties).length, "key")), "figure"],
];

/** @type {Column<{ identifier: StreamEntry["identifier"] }>} */
const NAME_COLUMN = ["Name", ({ identifier }) => link(streamHref(identifier), text(identifier.name)), "main"];

/** @type {Column<StreamEntry>[]} */
const STREAM_COLUMNS = [
  NAME_COLUMN,
  ["Logical name", (stream) => text(logicalName(stream))],
  ["State", ({ state }) => badge(state), "figure"],
];

/** @type {Column<Tombstone>[]} */
const TOMBSTONE_COLUMNS = [NAME_COLUMN, ["Dropped", ({ deleted_at }) => time(deleted_at), "figure"]];

/**
 * @param {Context} context
 * @returns {Promise<Draw>}
 */
export async function loadNamespaces(context) {
  /** @type {[Page<Namespace>, Page<string>]} */
  const [recorded, unrecorded] = await Promise.all([
    readPage(context, ["namespaces"]),
    readPage(context, ["unrecorded-namespaces"], {}, "unrecorded_page"),
  ]);
  const hasUnrecorded = unrecorded.items.length > 0;
  return () => [
    (recorded.items.length > 0 || !hasUnrecorded) &&
      panel(
        "Namespaces",
        null,
        table(NAMESPACE_COLUMNS, recorded.items, "There is no namespace yet."),
        pageLinks(recorded),
      ),
    hasUnrecorded &&
      panel(
        "Namespaces that have streams but no record",
        null,
        el(
          "ul",
          {},
          unrecorded.items.map((name) => el("li", {}, namespaceLink(name))),
        ),
        pageLinks(unrecorded, "unrecorded_page"),
      ),
  ];
}

/**
 * @param {Context} context
 * @returns {Promise<Draw>}
 */
export async function loadNamespace(context) {
  const { namespace = "" } = context.address;
  /** @type {[Namespace | null, Page<StreamEntry>, Page<Tombstone>]} */
  const [record, streams, tombstones] = await Promise.all([
    optional(context.read(["namespaces", namespace])),
    readPage(context, ["namespaces", namespace, "streams"], { all: true }),
    readPage(context, ["tombstones"], { namespace }, "dropped_page"),
  ]);
  const properties = Object.entries(record?.properties ?? {});
  const policy = record?.materialization;
  return () => [
    title(record ? "Namespace" : "Namespace without a record", text(namespace)),
    panel("Streams", null, table(STREAM_COLUMNS, streams.items, "It has no stream."), pageLinks(streams)),
    tombstones.items.length > 0 &&
      panel("Dropped streams", null, table(TOMBSTONE_COLUMNS, tombstones.items), pageLinks(tombstones, "dropped_page")),
    el(
      "div",
      { class: "columns" },
      panel(
        "Policy",
        null,
        policy ? facts(fieldFacts(dottedFields(policy))) : empty("It has none, so the tenant's default applies."),
      ),
      properties.length > 0 && panel("Properties", null, facts(fieldFacts(properties))),
    ),
  ];
}
