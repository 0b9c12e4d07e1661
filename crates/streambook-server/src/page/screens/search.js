// The matches of what was typed into the search box.

/** @import { Content } from "../dom.js" */
/** @import { Context, Draw } from "../screens.js" */
/** @import { Match } from "../types.js" */

import { hrefWith } from "../address.js";
import { el } from "../dom.js";
import { number } from "../format.js";
import { feedLink, namespaceLink, streamLink } from "../names.js";
import { badge, empty, link, panel, soft, text } from "../widgets.js";

const HEADINGS = { feed: "Feeds", stream: "Streams", tombstone: "Dropped streams", namespace: "Namespaces" };
const FEW = 10;
const MANY = 200;

/**
 * @param {Context} context
 * @returns {Promise<Draw>}
 */
export async function loadSearch({ address, read }) {
  const typed = address.search?.trim();
  if (!typed) return () => empty("Type part of the name of a feed, a stream or a namespace, or of a logical name.");
  /** @type {{ items: Match[], more: string[] }} */
  const { items, more } = await read(["search"], { text: typed, limit: address.more ? MANY : FEW });
  if (items.length === 0) return () => empty("Nothing matches “", text(typed), "”.");
  return () =>
    Object.entries(HEADINGS).map(([kind, heading]) => {
      const matches = items.filter((match) => match.kind === kind);
      const list = el(
        "ul",
        { class: "matches" },
        matches.map((match) => el("li", {}, describe(match))),
      );
      const remedy = address.more ? "Type more of the name." : link(hrefWith({ more: "1" }), "Show more");
      const rest = more.includes(kind) && el("footer", {}, soft(`More than ${number(matches.length)} match.`), remedy);
      return matches.length > 0 && panel(heading, null, list, rest);
    });
}

/**
 * @param {Match} match
 * @returns {Content}
 */
function describe(match) {
  switch (match.kind) {
    case "namespace":
      return namespaceLink(match.name);
    case "tombstone":
      return [streamLink(match.identifier), badge("dropped")];
    case "feed":
      // A match does not say whether the observer is alive, so `present` would promise too much.
      return [
        feedLink(match.key),
        match.presence !== "present" && (match.presence ? badge(match.presence) : soft("not expected")),
      ];
    case "stream":
      return [
        streamLink(match.identifier),
        match.logical_name && soft("logical name ", text(match.logical_name)),
        match.state !== "active" && badge(match.state),
      ];
  }
}
