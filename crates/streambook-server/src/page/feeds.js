// The counts and the table of feeds. The server filters, orders and pages, so the page holds one
// screenful however many feeds there are.

import { get } from "./api.js";
import { ago, badge, byId, duration, el, number, soft, table, text, update } from "./show.js";

export const IDENTITY = ["exchange", "market_type", "symbol", "datatype"];
const WORST_FIRST = ["absent", "stale", "present"];
const ROWS_PER_PAGE = 25;

const isNarrowed = (filters) => IDENTITY.some((field) => filters[field]);
export const keyOf = (row) => JSON.stringify(IDENTITY.map((field) => row[field]));

export function verdict(row) {
  // A time in the future makes a dead feed look present.
  const shown = badge(row.ahead ? "ahead" : row.presence);
  if (row.open && !row.silenced) return shown;
  return el("span", {}, shown, soft(row.silenced ? " silenced" : " closed"));
}

export function observed(row) {
  if (row.observation_age_ms == null) return soft("never");
  const age = ago(row.observation_age_ms);
  // The verdict froze when its observer stopped.
  return row.observation_stale ? el("span", { class: "stale toned" }, `${age}, overdue`) : age;
}

export function silence(row) {
  if (row.age_ms == null) return soft("–");
  return el("span", { class: row.presence === "stale" ? "stale toned" : "" }, duration(row.age_ms));
}

const COLUMNS = [
  ["Verdict", verdict],
  ["Exchange", (row) => text(row.exchange)],
  ["Market", (row) => text(row.market_type)],
  ["Symbol", (row) => el("button", { class: "link", "data-key": keyOf(row) }, text(row.symbol))],
  ["Data type", (row) => text(row.datatype)],
  ["Silent for", silence, "number"],
  ["Stale after", (row) => soft(duration(row.stale_after_ms)), "number"],
  ["Observed", observed, "number"],
  ["Rows", (row) => number(row.row_count), "number"],
];

export async function loadFeeds(view) {
  const [counts, page] = await Promise.all([get([view.tenant, "presence", "summary"]), loadPage(view)]);
  return { counts, page };
}

/** `pages` holds the token of each page up to the one that is shown. */
async function loadPage({ tenant, filters, pages }) {
  const list = (query) => get([tenant, "presence"], { ...filters, limit: ROWS_PER_PAGE, ...query });
  // Worst first reads through each verdict's feeds, even for a half-typed filter that matches none.
  // In key order the filter has its own index, and a few matches can be sorted here.
  const matches = isNarrowed(filters) && pages.length === 0 && (await list({ presence: null }));
  if (!matches || matches.next_page_token) return list({ order: "worst_first", page_token: pages.at(-1) });
  const verdicts = filters.presence ? [filters.presence] : WORST_FIRST;
  const isOverdue = (row) => row.presence === "present" && (row.observation_stale || row.ahead);
  const rows = matches.items.toSorted((a, b) => isOverdue(b) - isOverdue(a));
  return { items: verdicts.flatMap((verdict) => rows.filter((row) => row.presence === verdict)) };
}

export function showFeeds(view, { counts, page }) {
  const { presence } = view.filters;
  for (const card of byId("counts").children) {
    card.setAttribute("aria-pressed", card.value === presence);
    card.querySelector("b").classList.toggle("zero", counts[card.value] === 0);
    update(card.querySelector("b"), number(counts[card.value]));
  }
  const unwell = counts.absent + counts.stale;
  document.title = unwell ? `(${number(unwell)}) Streambook` : "Streambook";

  const declared = unwell + counts.present;
  let whenEmpty = "No feed is declared yet. Run streambook declare to say what should be arriving.";
  if (declared) whenEmpty = presence ? `No feed is ${presence}.` : "There are no more feeds.";
  if (declared && isNarrowed(view.filters)) whenEmpty = "No feed matches. Filters compare whole values exactly.";
  update(byId("feeds"), table(COLUMNS, page.items, whenEmpty));
  const overdue = page.items.filter((row) => row.observation_stale).length;
  byId("overdue").hidden = overdue === 0;
  update(byId("overdue"), `${overdue} of these verdicts may be out of date: not observed lately.`);
  byId("ahead").hidden = counts.ahead === 0;
  const advice = "Check the observer's --time-zone and the clocks.";
  update(byId("ahead"), `${number(counts.ahead)} of the feeds had a time in the future, and may be dead. ${advice}`);
  showPaging(view, counts, page, isNarrowed(view.filters) ? null : (counts[presence] ?? declared));
}

/** A filter on identity has no `total`, which would take a scan. */
function showPaging(view, counts, page, total) {
  const before = view.pages.length * ROWS_PER_PAGE;
  const range = `Showing ${number(before + 1)}–${number(before + page.items.length)}`;
  const parts = [
    page.items.length > 0 && (total == null ? range : `${range} of ${number(total)}`),
    counts.undeclared > 0 && `${number(counts.undeclared)} observed but not declared`,
  ];
  update(byId("range"), parts.filter(Boolean).join(" · "));
  byId("previous").hidden = byId("next").hidden = view.pages.length === 0 && !page.next_page_token;
  // This avoids `disabled`, which would drop the keyboard's focus on the last page.
  byId("previous").setAttribute("aria-disabled", view.pages.length === 0);
  byId("next").setAttribute("aria-disabled", !page.next_page_token);
}
