// What happened to a stream, to others that had its name, and to the policies that it inherits.

/** @import { Content } from "../dom.js" */
/** @import { Context } from "../screens.js" */
/** @import { HistoryEvent, Identifier, Page, Table } from "../types.js" */

import { optional } from "../client.js";
import { el } from "../dom.js";
import { capitalized, counted, plain, time, words } from "../format.js";
import { entryLink, streamLink, tableLink } from "../names.js";
import { facts, joined, note, panel, soft, text } from "../widgets.js";

/** @typedef {{ latest: HistoryEvent[], count: number, isWhole: boolean }} History */

const EVENTS_SHOWN = 50;
const EVENTS_PER_READ = 1000;
const READS_MAX = 10;
const CHANGES_SHOWN = 6;

/**
 * The server lists the oldest first, so this reads on to the end and keeps the last.
 * @param {Context} context
 * @param {string[]} path
 * @returns {Promise<History>}
 */
export async function readHistory({ read }, path) {
  /** @type {History} */
  const history = { latest: [], count: 0, isWhole: false };
  /** @type {string | undefined} */
  let token;
  for (let reads = 0; reads < READS_MAX && !history.isWhole; reads++) {
    /** @type {Page<HistoryEvent> | null} */
    const page = await optional(
      read([...path, "history"], { inherited: true, limit: EVENTS_PER_READ, page_token: token }),
    );
    const events = page?.items ?? [];
    token = page?.next_page_token ?? undefined;
    history.latest = [...history.latest, ...events].slice(-EVENTS_SHOWN);
    history.count += events.length;
    history.isWhole = !token;
  }
  return history;
}

/**
 * @param {History} history
 * @param {Identifier} id
 */
export function historyPanel({ latest, count, isWhole }, id) {
  if (count === 0) return null;
  const scope = `The last ${latest.length} of ${isWhole ? "" : "the first "}${counted(count, "event")}.`;
  const rest =
    (count > latest.length || !isWhole) && el("footer", {}, `${scope} streambook stream history prints them all.`);
  return panel(
    "History",
    null,
    el(
      "ol",
      { class: "steps" },
      latest.toReversed().map((event) => item(event, id)),
    ),
    rest,
  );
}

/**
 * @param {HistoryEvent} event
 * @param {Identifier} own
 */
function item(event, own) {
  const { id, kind, reason } = event;
  const isAnother = id !== null && id.name !== own.name;
  const subject = id && [
    event.inherited && soft("and inherited by "),
    streamLink(id),
    isAnother && soft(" (another stream)"),
  ];
  return el(
    "li",
    { class: isAnother && "unused" },
    el("span", { class: "event" }, el("b", {}, capitalized(words(kind))), " ", subject),
    note(
      joined([time(event.time), text(event.actor), entryLink(event.index), reason && el("q", {}, text(reason))], " · "),
    ),
    changesOf(event),
  );
}

/** @param {HistoryEvent} event */
function changesOf({ changes = [], table }) {
  /** @type {[Content, Content][]} */
  const rows = changes
    .slice(0, CHANGES_SHOWN)
    .map(({ field, from, to }) => [el("code", {}, text(field)), [value(from), " → ", value(to)]]);
  if (changes.length > CHANGES_SHOWN) rows.push(["…", soft(counted(changes.length - CHANGES_SHOWN, "more change"))]);
  if (table) rows.unshift(["Table", [tableOrNone(table.from), " → ", tableOrNone(table.to)]]);
  return rows.length > 0 && facts(rows);
}

/** @param {unknown} json */
const value = (json) => (json === null ? soft("unset") : text(plain(json)));

/** @param {Table | null} table */
const tableOrNone = (table) => (table ? tableLink(table) : soft("none"));
