// What the reader has chosen, and the loop that keeps it fresh.
//
// It asks for the status each second, and for the rest when the log has moved. A watch would send
// every event of a 100,000-row entry to each open tab only to say the same.

import { Problem, get, token } from "./api.js";
import { loadDetail, showDetail, showTitle } from "./detail.js";
import { IDENTITY, loadFeeds, showFeeds } from "./feeds.js";
import { showFollowers } from "./followers.js";
import { byId, el, number, printable, soft, update } from "./show.js";

const LOOK_EVERY_MS = 1000;
const AGES_EVERY_MS = 5000;
const TYPING_PAUSE_MS = 200;
const TENANTS_LISTED = 1000;

const view = { tenant: null, filters: {}, pages: [], subject: null };
let tenants = null;
let tenantShown = null;
/** What is on the screen: its log index, when it was read, and the token of the next page. */
let shown = null;
/** Rises with each look, so that an answer to an earlier choice is dropped. */
let turn = 0;
let timer;

async function look() {
  clearTimeout(timer);
  const [mine, started] = [++turn, performance.now()];
  try {
    const show = await load();
    if (mine === turn) show();
  } catch (error) {
    if (mine === turn && error.status === 401) return askForToken(error);
    if (mine === turn) showTrouble(error);
  }
  // A slow answer earns a longer pause, so that open tabs cannot keep a server busy.
  const pause = Math.min(LOOK_EVERY_MS + 2 * (performance.now() - started), 10 * LOOK_EVERY_MS);
  if (mine === turn && !document.hidden) timer = setTimeout(look, pause);
}

async function load() {
  tenants ??= (await get([], { limit: TENANTS_LISTED })).items.map((it) => it.name);
  view.tenant ??= tenants[0];
  if (view.tenant == null) {
    tenants = null;
    throw new Problem(404, { detail: "The token's tenant has not been created yet." });
  }
  showTenants();
  const status = await get([view.tenant, "status"]);
  const isDue = shown?.index !== status.head.index || performance.now() - shown.at > AGES_EVERY_MS;
  const [feeds, detail] = await Promise.all([
    // When writes have stopped, the status is what matters, and reads may be refused.
    isDue && loadFeeds(view).catch((error) => (status.writes_stopped ? null : Promise.reject(error))),
    isDue && view.subject && loadDetail(view.tenant, view.subject),
  ]);
  return () => {
    const fault = status.writes_stopped ?? status.log_damage;
    showState("live", `Live at entry ${number(status.head.index)}`, fault && `The store needs attention: ${fault}`);
    showFollowers(status);
    if (feeds) showFeeds(view, feeds);
    if (feeds) shown = { index: status.head.index, at: performance.now(), next: feeds.page.next_page_token };
    if (detail && view.subject) showDetail(view.subject, detail);
    document.querySelector("main").hidden = byId("lookup").hidden = false;
  };
}

function showState(state, label, alert) {
  byId("pulse").className = state;
  update(byId("pulse"), label);
  byId("alert").hidden = !alert;
  update(byId("alert"), alert ? printable(alert) : null);
  byId("sign-out").hidden = !token.get();
  document.querySelector("main").classList.toggle("frozen", state === "offline");
}

function showTrouble(error) {
  if (!(error instanceof Problem || error instanceof DOMException)) console.error(error);
  const why = error instanceof Problem ? error.message : "The server does not answer. Trying again.";
  shown = null;
  showState("offline", "Not live", why);
}

function showTenants() {
  // One tenant's rows must not stand under another's name.
  if (tenantShown !== view.tenant) document.querySelector("main").hidden = true;
  tenantShown = view.tenant;
  const names = tenants.includes(view.tenant) ? tenants : [...tenants, view.tenant];
  update(byId("tenant"), names.map((name) => el("option", { value: name }, printable(name))));
  Object.assign(byId("tenant"), { value: view.tenant, hidden: false });
}

function askForToken(refusal) {
  const why = token.get() && refusal?.message;
  token.forget();
  turn++;
  clearTimeout(timer);
  [tenants, shown] = [null, null];
  byId("detail").close();
  // Nothing that the last token could see stays behind.
  const filled = "#tenant, #feeds, #ahead, #range, #consumers, #projections, #detail-title, #detail-body, #counts b";
  document.querySelectorAll(filled).forEach((element) => element.replaceChildren());
  document.querySelector("main").hidden = byId("tenant").hidden = byId("lookup").hidden = true;
  document.title = "Streambook";
  showState("", "Locked", why);
  byId("sign-in").hidden = false;
  byId("token").focus();
  readAddress();
}

/** Changes the view, and keeps it in the address so that it can be shared. */
function choose(change) {
  Object.assign(view, change);
  const chosen = Object.entries({ tenant: view.tenant, ...view.filters }).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
  shown = null;
  look();
}

function readAddress() {
  const chosen = new URLSearchParams(location.hash.slice(1));
  const filters = Object.fromEntries([...IDENTITY, "presence"].map((name) => [name, chosen.get(name)]));
  Object.assign(view, { tenant: chosen.get("tenant"), filters, pages: [] });
  for (const name of IDENTITY) byId("filters").elements[name].value = filters[name] ?? "";
}

const filterBy = (change) => choose({ filters: { ...view.filters, ...change }, pages: [] });

function openDetail(subject) {
  showTitle(subject);
  update(byId("detail-body"), el("p", {}, soft("Loading…")));
  byId("detail").showModal();
  choose({ subject });
}

function on(id, type, handle) {
  byId(id).addEventListener(type, (event) => {
    if (type === "submit") event.preventDefault();
    handle(event);
  });
}

on("sign-in", "submit", () => {
  // A header takes only ASCII, and anything else is simply not a token.
  token.set(byId("token").value.trim().replace(/[^!-~]/g, "?"));
  byId("sign-in").reset();
  byId("sign-in").hidden = true;
  look();
});
on("sign-out", "click", () => {
  history.replaceState(null, "", "#");
  askForToken();
});
on("tenant", "change", ({ target }) => choose({ tenant: target.value, pages: [] }));
on("counts", "click", ({ target }) => {
  const verdict = target.closest("button")?.value;
  if (verdict) filterBy({ presence: verdict === view.filters.presence ? null : verdict });
});
let typing;
on("filters", "input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => filterBy(Object.fromEntries(new FormData(byId("filters")))), TYPING_PAUSE_MS);
});
on("next", "click", () => shown?.next && choose({ pages: [...view.pages, shown.next] }));
on("previous", "click", () => view.pages.length && choose({ pages: view.pages.slice(0, -1) }));
on("feeds", "click", ({ target }) => {
  const key = target.closest("[data-key]")?.dataset.key;
  if (key) openDetail({ feed: Object.fromEntries(JSON.parse(key).map((value, at) => [IDENTITY[at], value])) });
});
on("lookup", "submit", ({ target }) => {
  const [, namespace, name] = target.elements.stream.value.match(/^(.+)\/([^/]+)$/s);
  openDetail({ stream: { namespace, name } });
});
on("detail", "close", () => (view.subject = byId("detail").open ? view.subject : null));
on("detail", "click", ({ target, offsetX }) => target === byId("detail") && offsetX < 0 && target.close());

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  byId("filters").elements.symbol.focus();
});
document.addEventListener("visibilitychange", () => !document.hidden && byId("sign-in").hidden && look());
addEventListener("hashchange", () => {
  readAddress();
  choose({});
});

readAddress();
look();
