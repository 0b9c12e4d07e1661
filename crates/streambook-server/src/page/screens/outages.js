// A feed's outages, on a timeline and in a list.

/** @import { Context, Draw } from "../screens.js" */
/** @import { FeedKey, Page, Uptime } from "../types.js" */

import { el } from "../dom.js";
import { counted, duration, time } from "../format.js";
import { choices, empty, joined, note, panel, paragraph, table } from "../widgets.js";

const HOUR_MS = 3_600_000;
/** The default window has no `name`. */
const WINDOWS = [
  { name: "1h", label: "Hour", ms: HOUR_MS },
  { name: undefined, label: "Day", ms: 24 * HOUR_MS },
  { name: "7d", label: "Week", ms: 7 * 24 * HOUR_MS },
  { name: "30d", label: "30 days", ms: 30 * 24 * HOUR_MS },
];
const OUTAGES_LISTED = 10;
/** The timeline's width in its own units, and the least width that keeps a short outage visible. */
const WIDTH = 1000;
const OUTAGE_WIDTH_MIN = 3;

/**
 * @param {Context} context
 * @param {FeedKey} key
 * @returns {Promise<Draw>}
 */
export async function loadOutages({ address, read, now }, key) {
  const { ms } = WINDOWS.find(({ name }) => name === address.window) ?? WINDOWS[1];
  const until = Math.max(Math.round(now()), 1);
  const since = Math.max(until - ms, 0);
  /** @type {Page<Uptime>} */
  const page = await read(["uptime"], { ...key, since, until });
  const [uptime] = page.items;
  return () =>
    panel(
      "Outages",
      choices(
        "window",
        WINDOWS.map(({ name, label }) => [name, label]),
      ),
      uptime
        ? [timeline(uptime, since, until), totals(uptime), latest(uptime)]
        : empty("It was neither up nor down in this window."),
    );
}

/**
 * @param {Uptime} uptime
 * @param {number} since
 * @param {number} until
 */
function timeline({ outages, outages_omitted }, since, until) {
  const scale = WIDTH / (until - since);
  const bars = outages.map(({ from, to }) => {
    const width = Math.max((to - from) * scale, OUTAGE_WIDTH_MIN);
    return `M${Math.min((from - since) * scale, WIDTH - width)} 0h${width}v1h${-width}z`;
  });
  const label = `A timeline with ${counted(outages.length + outages_omitted, "outage")}`;
  const shape = { viewBox: `0 0 ${WIDTH} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  const axis = el("figcaption", {}, note(time(since)), note(time((since + until) / 2)), note(time(until)));
  return el("figure", { class: "timeline" }, el("svg", shape, el("path", { d: bars.join("") })), axis);
}

/** @param {Uptime} uptime */
function totals({ uptime, up_ms, down_ms, unobserved_ms, closed_ms }) {
  const parts = Object.entries({ up: up_ms, down: down_ms, unobserved: unobserved_ms, closed: closed_ms });
  // Rounding down keeps a feed that had an outage below 100%.
  const share = uptime !== null && el("b", {}, `${Math.floor(uptime * 10_000) / 100}% uptime`);
  return paragraph(joined([share, ...parts.map(([state, ms]) => ms >= 1000 && `${duration(ms)} ${state}`)], " · "));
}

/** @param {Uptime} uptime */
function latest({ outages, outages_omitted }) {
  const count = outages.length + outages_omitted;
  const list = table(
    [
      ["From", ({ from }) => time(from), "main"],
      ["To", ({ to }) => time(to)],
      ["Down for", ({ from, to }) => duration(to - from), "figure"],
    ],
    outages.slice(-OUTAGES_LISTED).reverse(),
    "No outage was observed in this window.",
  );
  return [
    list,
    count > OUTAGES_LISTED &&
      el("footer", {}, `The latest ${OUTAGES_LISTED} of ${counted(count, "outage")}. streambook uptime lists more.`),
  ];
}
