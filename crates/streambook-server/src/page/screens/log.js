// The newest entries with their actors, and the way to a past moment.

/** @import { Context, Draw } from "../screens.js" */
/** @import { EntrySummary, EventSubject, Page } from "../types.js" */
/** @import { Column } from "../widgets.js" */

import { el } from "../dom.js";
import { capitalized, number, time, words } from "../format.js";
import { entryLink, feedLink, namespaceLink, streamLink } from "../names.js";
import { ROWS_PER_PAGE, pageLinks } from "../paging.js";
import { choices, note, panel, soft, table, text } from "../widgets.js";

/** @type {[string | undefined, string][]} */
const FAMILIES = [
  [undefined, "All"],
  ["streams", "Streams"],
  ["namespaces", "Namespaces"],
  ["policies", "Policies"],
  ["declarations", "Declarations"],
  ["presence", "Verdicts"],
];

/** @type {Column<EntrySummary>[]} */
const COLUMNS = [
  ["Events", eventsCell, "main"],
  ["Actor", ({ actor }) => text(actor)],
  ["Time", (entry) => time(entry.time), "figure"],
  ["As of", ({ index }) => entryLink(index), "figure"],
];

/**
 * @param {Context} context
 * @returns {Promise<Draw>}
 */
export async function loadLog({ address, read }) {
  /** @type {Page<EntrySummary>} */
  const page = await read(["entries"], { family: address.family, limit: ROWS_PER_PAGE, page_token: address.page });
  const whenEmpty = page.next_page_token
    ? "None is in this part of the log. The next page looks further back."
    : "There are no such entries.";
  return () => [
    momentForm(),
    panel("Entries", choices("family", FAMILIES), table(COLUMNS, page.items, whenEmpty), pageLinks(page)),
  ];
}

function momentForm() {
  const input = el("input", {
    name: "at",
    placeholder: "An entry, or 2026-03-01 14:30",
    required: true,
    autocomplete: "off",
  });
  return el(
    "form",
    { class: "moment" },
    el("label", {}, "See the catalog as of", input),
    el("button", {}, "Go"),
    note("Times are in UTC."),
  );
}

/** @param {EntrySummary} entry */
function eventsCell({ events, reason }) {
  const lines = events.map(({ kind, count, first }) => {
    return el(
      "div",
      {},
      capitalized(words(kind)),
      " ",
      first && subject(first),
      count > 1 && soft(` and ${number(count - 1)} more`),
    );
  });
  return [lines, reason && note(el("q", {}, text(reason)))];
}

/** @param {EventSubject} subject */
function subject({ namespace, stream, feed, other = "" }) {
  if (stream) return streamLink(stream);
  if (feed) return feedLink(feed);
  return namespace ? namespaceLink(namespace) : text(other);
}
