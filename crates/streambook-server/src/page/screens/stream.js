// One stream, or what remains of a dropped one.

/** @import { Context, Draw } from "../screens.js" */
/** @import { HistoryEvent, Identifier, Stream, Tombstone } from "../types.js" */

import { optional } from "../client.js";
import { el } from "../dom.js";
import { number, time } from "../format.js";
import { entryLink, logicalName, namespaceLink, streamLink } from "../names.js";
import { badge, empty, facts, fieldFacts, joined, panel, soft, text, title } from "../widgets.js";
import { historyPanel, readHistory } from "./history.js";
import { loadResolution } from "./resolution.js";

/** A longer logical name may not fit in a URL. */
const LOGICAL_NAME_LENGTH_MAX = 1024;

/**
 * @param {Context} context
 * @returns {Promise<Draw>}
 */
export async function loadStream(context) {
  const { namespace = "", name = "" } = context.address;
  const id = { namespace, name };
  const path = ["namespaces", namespace, "streams", name];
  /** @type {Promise<Stream | null>} */
  const record = optional(context.read(path));
  const [stream, history] = await Promise.all([record, readHistory(context, path)]);
  /** @param {string | false | undefined} state */
  const heading = (state) => title("Stream", namespaceLink(namespace), "/", text(name), " ", state && badge(state));
  if (stream) {
    const drawResolution = await loadResolution(context, stream, path);
    return () => [
      heading(stream.protected && "protected"),
      el("div", { class: "columns" }, recordPanel(stream), drawResolution()),
      historyPanel(history, id),
    ];
  }
  /** @type {Tombstone | null} */
  const tombstone = await optional(context.read(["namespaces", namespace, "tombstones", name]));
  if (!tombstone) return () => [heading(false), empty("No active stream has this name."), historyPanel(history, id)];
  const successors = await readSuccessors(context, id, history.latest);
  return () => [heading("dropped"), tombstonePanel(tombstone, successors), historyPanel(history, id)];
}

/**
 * Finds the active streams that have the logical name that a dropped stream last had.
 * @param {Context} context
 * @param {Identifier} id
 * @param {HistoryEvent[]} events
 * @returns {Promise<Identifier[]>}
 */
async function readSuccessors({ read }, id, events) {
  const last = events.findLast(({ event }) => event.stream?.identifier.name === id.name)?.event.stream;
  const name = last ? logicalName(last) : id.name;
  return name.length > LOGICAL_NAME_LENGTH_MAX ? [] : read(["namespaces", id.namespace, "logical-names", name]);
}

/** @param {Stream} stream */
function recordPanel(stream) {
  const known = facts([
    ["Logical name", text(logicalName(stream))],
    ["Partitions", number(stream.layout.log_ids.length)],
    ["Schema", text(stream.schema.schema_type)],
    ["Version", number(stream.metadata_version)],
    ...fieldFacts(Object.entries(stream.properties)),
  ]);
  return panel("Record", null, known);
}

/**
 * @param {Tombstone} tombstone
 * @param {Identifier[]} successors
 */
function tombstonePanel({ deleted_at, index, purge_requested }, successors) {
  const known = facts([
    ["Dropped", [time(deleted_at), ", by ", entryLink(index)]],
    ["Data", purge_requested ? "A purge was requested" : "Kept"],
    [
      "Successor",
      successors.length > 0 ? joined(successors.map(streamLink), ", ") : soft("No active stream has its logical name"),
    ],
  ]);
  return panel("Tombstone", null, known);
}
