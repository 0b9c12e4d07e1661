// The screens, by the parameter `view` of the address.

/** @import { Address } from "./address.js" */
/** @import { Health } from "./attention.js" */
/** @import { Read } from "./client.js" */
/** @import { Content } from "./dom.js" */
/** @import { PresenceCheck } from "./types.js" */

import { hrefTo } from "./address.js";
import { el } from "./dom.js";
import { loadFeed } from "./screens/feed.js";
import { loadFeeds } from "./screens/feeds.js";
import { loadHealth } from "./screens/health.js";
import { loadLog } from "./screens/log.js";
import { loadNamespace, loadNamespaces } from "./screens/namespaces.js";
import { loadSearch } from "./screens/search.js";
import { loadStream } from "./screens/stream.js";
import { loadTables } from "./screens/tables.js";

/**
 * What a screen is given. All but `health` are as of the moment that the address names.
 * @typedef {object} Context
 * @property {Address} address
 * @property {Read} read Reads a route of the tenant.
 * @property {() => number} now The store's clock.
 * @property {() => PresenceCheck | undefined} check
 * @property {() => Health | undefined} health
 */

/**
 * A screen reads its data, and returns a function that draws it. That is called each second, so that ages tick.
 * @typedef {() => Content} Draw
 */

/**
 * @typedef {object} Screen
 * @property {(context: Context) => Promise<Draw>} load
 * @property {string} [tab]
 * @property {number} [refreshMs] A costly screen is read only this often, and says itself how old it is.
 */

const TABS = ["Feeds", "Namespaces", "Tables", "Log", "Health"];

/** @type {Map<string, Screen>} */
const SCREENS = new Map([
  ["feed", { load: loadFeed, tab: "Feeds" }],
  ["namespaces", { load: loadNamespaces, tab: "Namespaces" }],
  ["namespace", { load: loadNamespace, tab: "Namespaces" }],
  ["stream", { load: loadStream, tab: "Namespaces" }],
  ["tables", { load: loadTables, tab: "Tables", refreshMs: 60_000 }],
  ["log", { load: loadLog, tab: "Log" }],
  ["health", { load: loadHealth, tab: "Health" }],
  ["search", { load: loadSearch }],
]);

/**
 * @param {Address} address
 * @returns {Screen}
 */
export const screenOf = ({ view = "" }) => SCREENS.get(view) ?? { load: loadFeeds, tab: "Feeds" };

/** @param {Address} address */
export function tabs(address) {
  return TABS.map((tab) => {
    const view = tab === "Feeds" ? undefined : tab.toLowerCase();
    // Health is known only for the present.
    const href = hrefTo(tab === "Health" ? { view, at: undefined } : { view });
    return el("a", { href, "aria-current": tab === screenOf(address).tab && "page" }, tab);
  });
}
