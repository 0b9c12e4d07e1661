// The side panel: one feed, or one stream with its resolved table and its history.

import { Problem, get } from "./api.js";
import { IDENTITY, observed, silence, verdict } from "./feeds.js";
import { badge, byId, duration, el, number, printable, soft, text, time, update, words } from "./show.js";

const HISTORY_SHOWN = 50;
const HISTORY_PAGE = 1000;
const HISTORY_PAGES_MAX = 10;
const WHY_NO_TABLE = {
  disabled: () => "Its own policy turns materialization off.",
  no_catalog_ref: () => "No policy names a table catalog.",
  catalog_not_registered: (name) => ["The table catalog ", text(name), " is not registered."],
};
const BASELINES = { default: "The tenant's default", namespace: "The namespace's" };

/** `subject` is `{ feed }`, with the four fields of its identity, or `{ stream }`. */
export async function loadDetail(tenant, { feed, stream }) {
  const row = feed && (await get([tenant, "presence"], feed)).items[0];
  const id = stream ?? row?.stream;
  if (!id) return { row };
  const path = [tenant, "namespaces", id.namespace, "streams", id.name];
  const reads = [get(path), get([...path, "materialization", "explanation"]), loadHistory(path)];
  // A dropped stream has a history and nothing else, so each part may be refused alone.
  const refusal = (error) => (error instanceof Problem ? error : Promise.reject(error));
  const [record, explanation, history] = await Promise.all(reads.map((read) => read.catch(refusal)));
  return { row, id, record, explanation, history };
}

/** The server lists the oldest first. */
async function loadHistory(path) {
  const history = { latest: [], count: 0, more: undefined };
  for (let pages = 0; pages === 0 || (history.more && pages < HISTORY_PAGES_MAX); pages++) {
    const page = await get([...path, "history"], { limit: HISTORY_PAGE, page_token: history.more });
    history.latest = [...history.latest, ...page.items].slice(-HISTORY_SHOWN);
    history.count += page.items.length;
    history.more = page.next_page_token;
  }
  return history;
}

export function showTitle({ feed, stream }) {
  const parts = feed ? IDENTITY.map((field) => feed[field]) : [stream.namespace, stream.name];
  update(byId("detail-title"), parts.flatMap((part) => [soft(" / "), text(part)]).slice(1));
}

export function showDetail({ feed }, { row, id, record, explanation, history }) {
  const isActive = id && !(record instanceof Problem);
  update(
    byId("detail-body"),
    feed && section("Feed", row, ofFeed),
    id && section("Stream", record, ofStream),
    isActive && section("Table", explanation, ofTable),
    id && history.code !== "no_such_stream" && section("History", history, ofHistory),
  );
}

function section(title, value, contentOf) {
  const content = value instanceof Problem ? el("p", {}, printable(value.message)) : contentOf(value);
  return el("section", {}, el("h3", {}, title), content);
}

function facts(...pairs) {
  const pair = ([name, value]) => [el("dt", {}, name), el("dd", {}, value)];
  return el("dl", {}, pairs.filter(Boolean).flatMap(pair));
}

function ofFeed(row) {
  if (!row) return el("p", {}, "It has been released or made inactive.");
  const hasRows = row.row_count > 0;
  return facts(
    ["Verdict", verdict(row)],
    hasRows && ["Silent for", [silence(row), soft(" when observed")]],
    ["Stale after", duration(row.stale_after_ms)],
    ["Observed", observed(row)],
    ["Rows", number(row.row_count)],
    hasRows && ["First event", time(row.first_seen_ms)],
    hasRows && ["Last event", time(row.last_seen_ms)],
    hasRows && ["Median gap", duration(row.measured_cadence_ms)],
    ["Kind", row.kind === "state" ? `state, every ${duration(row.expected_cadence_ms)}` : row.kind],
    row.binding_id && ["Binding", text(row.binding_id)],
    ["Declared", time(row.updated_at)],
  );
}

function ofStream({ identifier, state, layout, metadata_version, properties }) {
  return facts(
    ["Name", [text(identifier.namespace), "/", text(identifier.name)]],
    ["State", badge(state)],
    ["Partitions", number(layout.log_ids.length)],
    ["Version", number(metadata_version)],
    ...Object.entries(properties).map(([key, value]) => [el("code", {}, text(key)), text(value)]),
  );
}

function ofTable({ resolved, unresolved, baseline }) {
  if (!resolved) return el("p", {}, "None. ", (WHY_NO_TABLE[unresolved.code] ?? text)(unresolved.detail));
  const { catalog, table_identifier: table, effective_policy: policy } = resolved;
  const lines = JSON.stringify(policy, null, 2).split("\n").map(printable);
  return [
    facts(
      ["Table", [text(table.namespace), ".", text(table.name)]],
      ["Table catalog", [text(catalog.name), soft(` · ${catalog.type}`)]],
      BASELINES[baseline] && ["Baseline policy", BASELINES[baseline]],
    ),
    el("details", {}, el("summary", {}, "Effective policy"), el("pre", {}, lines.join("\n"))),
  ];
}

function ofHistory({ latest, count, more }) {
  const item = ({ index, time: at, actor, reason, kind }) =>
    el(
      "li",
      {},
      words(kind).replace(/^./, (first) => first.toUpperCase()),
      reason && [": ", text(reason)],
      el("small", {}, `${time(at)} · `, text(actor), ` · entry ${number(index)}`),
    );
  const scope = `The last ${latest.length} of ${more ? "the first " : ""}${number(count)} events.`;
  return [
    el("ol", {}, latest.toReversed().map(item)),
    count > latest.length && el("small", {}, `${scope} streambook stream history prints them all.`),
  ];
}
