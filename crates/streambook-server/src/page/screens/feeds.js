// The counts and the list of feeds. The server filters, orders and pages, so the page holds one
// screenful however many feeds there are.

/** @import { Query } from "../client.js" */
/** @import { Context, Draw } from "../screens.js" */
/** @import { Observation, Page, PresenceRow } from "../types.js" */
/** @import { Column } from "../widgets.js" */
/** @import { Feed } from "./verdict.js" */

import { hrefWith } from "../address.js";
import { el } from "../dom.js";
import { capitalized, counted, duration, number } from "../format.js";
import { feedLink } from "../names.js";
import { pageLinks, readPage } from "../paging.js";
import { activeFilters, badge, note, panel, soft, table } from "../widgets.js";
import { lastEvent, observed, verdict, withAbsence } from "./verdict.js";

/** @typedef {Record<string, number>} Counts */

const CAPTIONS = {
  absent: "no rows",
  stale: "gone quiet",
  present: "when last observed",
  undeclared: "observed, not expected",
};

/**
 * @param {Context} context
 * @returns {Promise<Draw>}
 */
export async function loadFeeds(context) {
  const { exchange, market_type, symbol, datatype, filter = "", presence } = context.address;
  const exact = { exchange, market_type, symbol, datatype };
  const query = { ...exact, contains: filter.trim() };
  const isFiltered = Object.values(query).some(Boolean);
  /** @type {Promise<Counts>} */
  const summary = context.read(["presence", "summary"], query);
  const loadList = presence === "undeclared" ? loadUndeclared : loadDeclared;
  const [counts, drawList] = await Promise.all([summary, loadList(context, query, whenEmpty(isFiltered, presence))]);
  const label = "Filter by any part of a name";
  const input = () =>
    el("input", {
      type: "search",
      name: "filter",
      value: filter,
      placeholder: label,
      "aria-label": label,
      spellcheck: "false",
    });
  return () => [
    el(
      "div",
      { class: "counts" },
      Object.entries(CAPTIONS).map(([state, caption]) => card(context, state, caption, counts[state])),
    ),
    panel("Feeds", [activeFilters(exact), input()], aheadNotice(counts.ahead), drawList()),
  ];
}

/**
 * @param {boolean} isFiltered
 * @param {string | undefined} presence
 */
function whenEmpty(isFiltered, presence) {
  if (isFiltered) return "No feed matches.";
  return presence
    ? `No feed is ${presence}.`
    : "No feed is declared yet. Run streambook declare to say what should be arriving.";
}

/**
 * A count, as a link that lists those feeds.
 * @param {Context} context
 * @param {string} state
 * @param {string} caption
 * @param {number} count
 */
function card({ address, check }, state, caption, count) {
  const isChosen = address.presence === state;
  // Present feeds are good news only if every one of them was observed lately, at a plausible time.
  const isVouchedFor = check()?.unobserved === 0 && check()?.ahead === 0;
  const tone = count > 0 && (state !== "present" || isVouchedFor) && state;
  const href = hrefWith({ presence: isChosen ? undefined : state });
  return el(
    "a",
    { href, class: tone, "aria-current": isChosen },
    el("span", {}, capitalized(state)),
    el("b", {}, number(count)),
    note(caption),
  );
}

/** @param {number} count */
function aheadNotice(count) {
  const advice = "Check the observer's --time-zone and the clocks.";
  return (
    count > 0 &&
    el("p", { class: "notice" }, `${counted(count, "feed")} had a time in the future, and may be dead. ${advice}`)
  );
}

/**
 * @param {Context} context
 * @returns {Column<Observation>[]}
 */
const observedColumns = ({ now }) => [
  ["Feed", feedLink, "main"],
  ["Last event", (feed) => lastEvent(feed, now()), "figure"],
  ["Observed", (feed) => observed(feed, now()), "figure"],
  ["Rows", (feed) => number(feed.row_count), "figure"],
];

/**
 * @param {Context} context
 * @param {Query} query
 * @param {string} emptyText
 * @returns {Promise<Draw>}
 */
async function loadDeclared(context, query, emptyText) {
  /** @type {Page<PresenceRow>} */
  const page = await readPage(context, ["presence"], {
    ...query,
    presence: context.address.presence,
    order: "longest_silence_first",
  });
  const feeds = await Promise.all(page.items.map((row) => withAbsence(context, row)));
  const [name, last, ...rest] = observedColumns(context);
  /** @type {Column<Feed>[]} */
  const columns = [
    ["Verdict", verdict, "lead"],
    name,
    last,
    ["Stale after", (feed) => soft(duration(feed.stale_after_ms)), "figure"],
    ...rest,
  ];
  return () => [table(columns, feeds, emptyText), pageLinks(page)];
}

/**
 * @param {Context} context
 * @param {Query} query
 * @param {string} emptyText
 * @returns {Promise<Draw>}
 */
async function loadUndeclared(context, query, emptyText) {
  /** @type {Page<Observation>} */
  const page = await readPage(context, ["presence", "undeclared"], query);
  /** @type {Column<Observation>[]} */
  const columns = [["Verdict", () => badge("undeclared"), "lead"], ...observedColumns(context)];
  return () => [table(columns, page.items, emptyText), pageLinks(page)];
}
