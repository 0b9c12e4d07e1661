// One feed: its verdict, its declaration and its outages.

/** @import { Content } from "../dom.js" */
/** @import { Context, Draw } from "../screens.js" */
/** @import { Observation, Page, PresenceRow } from "../types.js" */

import { hrefTo } from "../address.js";
import { el } from "../dom.js";
import { duration, number, time } from "../format.js";
import { feedName, streamLink } from "../names.js";
import { badge, empty, facts, link, panel, text, title } from "../widgets.js";
import { loadOutages } from "./outages.js";
import { lastEvent, observed, verdict, withAbsence } from "./verdict.js";

/**
 * @param {Context} context
 * @returns {Promise<Draw>}
 */
export async function loadFeed(context) {
  const { address, read, now } = context;
  const { exchange = "", market_type = "", symbol = "", datatype = "" } = address;
  const key = { exchange, market_type, symbol, datatype };
  if (!Object.values(key).every(Boolean)) return () => empty("The address does not name a whole feed.");
  /** @type {[Page<PresenceRow>, Page<Observation>, Draw]} */
  const [declared, undeclared, drawOutages] = await Promise.all([
    read(["presence"], key),
    read(["presence", "undeclared"], key),
    loadOutages(context, key),
  ]);
  const [row] = declared.items;
  const [observation] = undeclared.items;
  if (observation) {
    return () => [
      title("Feed", feedName(key), " ", badge("undeclared")),
      panel("Observation", null, facts(observedFacts(observation, now()))),
    ];
  }
  if (!row) {
    return () => [
      title("Feed", feedName(key)),
      empty("It is released or inactive, or was never declared."),
      drawOutages(),
    ];
  }
  const feed = await withAbsence(context, row);
  return () => [
    title("Feed", feedName(key), " ", verdict(feed)),
    drawOutages(),
    el(
      "div",
      { class: "columns" },
      panel(
        "Observation",
        null,
        facts([...observedFacts(feed, now()), ["Observer", feed.observer && text(feed.observer)]]),
      ),
      panel("Declaration", null, facts(declaredFacts(feed))),
    ),
  ];
}

/**
 * @param {Observation} feed
 * @param {number} now
 * @returns {[Content, Content][]}
 */
function observedFacts(feed, now) {
  const hasRows = Boolean(feed.row_count);
  return [
    ["Last event", lastEvent(feed, now)],
    ["First event", hasRows && time(feed.first_seen_ms ?? 0)],
    ["Rows", number(feed.row_count)],
    ["Median gap", hasRows && duration(feed.measured_cadence_ms ?? 0)],
    ["Observed", observed(feed, now)],
  ];
}

/**
 * @param {PresenceRow} feed
 * @returns {[Content, Content][]}
 */
function declaredFacts(feed) {
  return [
    ["Exchange", link(hrefTo({ exchange: feed.exchange }), text(feed.exchange))],
    ["Kind", feed.kind === "state" ? `state, every ${duration(feed.expected_cadence_ms)}` : feed.kind],
    ["Stale after", duration(feed.stale_after_ms)],
    ["Calendar", feed.calendar && text(feed.calendar)],
    ["Binding", feed.binding_id && text(feed.binding_id)],
    ["Stream", feed.stream && streamLink(feed.stream)],
    ["Declared", time(feed.updated_at)],
  ];
}
