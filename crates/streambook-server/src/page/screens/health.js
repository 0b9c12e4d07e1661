// The store's faults, consumers, observers, members, offloading and projections, as they are now.

/** @import { Health } from "../attention.js" */
/** @import { Context, Draw } from "../screens.js" */
/** @import { Cluster, Consumer, Offload, Progress, Projection, Status } from "../types.js" */
/** @import { Column } from "../widgets.js" */

import { consumerState, isFailing, pendingEntry } from "../attention.js";
import { el } from "../dom.js";
import { counted, duration, number } from "../format.js";
import { badge, empty, facts, note, panel, soft, table, text } from "../widgets.js";

const CONSUMERS_SHOWN = 100;

/** @type {Column<Progress>[]} */
const PROGRESS_COLUMNS = [
  ["Applied", ({ applied }) => number(applied), "figure"],
  ["Lag", lagOf, "figure"],
];

/**
 * It reads nothing, since the line at the top needs the same answers.
 * @param {Context} context
 * @returns {Promise<Draw>}
 */
export async function loadHealth(context) {
  return () => {
    const health = context.health();
    return health ? panels(health) : empty("Loading…");
  };
}

/** @param {Health} health */
function panels({ status, check, cluster }) {
  const lost = check?.lost_observers ?? [];
  return [
    faultsPanel(status),
    consumersPanel(status),
    lost.length > 0 &&
      panel(
        "Lost observers",
        null,
        el(
          "ul",
          {},
          lost.map((name) => el("li", {}, text(name))),
        ),
      ),
    cluster && membersPanel(cluster),
    status.offload && offloadPanel(status.offload),
    projectionsPanel(status.projections),
  ];
}

/** @param {{ lag: number, lag_ms: number }} follower */
function lagOf({ lag, lag_ms }) {
  return lag === 0 ? soft("none") : [counted(lag, "entry", "entries"), soft(`, ${duration(lag_ms)}`)];
}

/** @param {Status} status */
function faultsPanel(status) {
  const faults = facts([
    ["Writes stopped", status.writes_stopped && text(status.writes_stopped)],
    ["Damage to the log", status.log_damage && text(status.log_damage)],
    ["Partition logs stopped", status.data_stopped && text(status.data_stopped)],
    ["Partition logs out of reach", status.data_outage && text(status.data_outage)],
    ["Damage to partition logs", status.data_damage && text(status.data_damage)],
    ["Signing fails", status.signing?.error && text(status.signing.error)],
    ["Ahead of the clock by", status.clock_skew_ms > 0 && duration(status.clock_skew_ms)],
  ]);
  return faults.hasChildNodes() && panel("Store", null, faults);
}

/** @param {Status} status */
function consumersPanel(status) {
  /** @param {Consumer} consumer */
  const name = (consumer) => {
    const index = isFailing(consumer) && pendingEntry(consumer, status);
    const { id, diagnostic } = consumer;
    return [text(id), index ? note(`At entry ${number(index)}`, diagnostic && [": ", text(diagnostic.message)]) : null];
  };
  /** @type {Column<Consumer>[]} */
  const columns = [
    ["State", (consumer) => badge(consumerState(consumer)), "lead"],
    ["Consumer", name, "main"],
    ...PROGRESS_COLUMNS,
  ];
  const worstFirst = status.consumers.toSorted((a, b) => Number(isFailing(b)) - Number(isFailing(a)) || b.lag - a.lag);
  const unlisted = worstFirst.length - CONSUMERS_SHOWN;
  return panel(
    "Consumers",
    null,
    table(columns, worstFirst.slice(0, CONSUMERS_SHOWN), "Nothing consumes this tenant's log."),
    unlisted > 0 && el("footer", {}, `And ${number(unlisted)} more, none in a worse state.`),
  );
}

/** @param {Cluster} cluster */
function membersPanel({ members }) {
  const list = table(
    [
      ["Role", ({ role, problem }) => badge(problem ? "unreachable" : role), "lead"],
      [
        "Member",
        ({ node_id, address, problem }) => [`${node_id} at `, text(address), problem && note(text(problem))],
        "main",
      ],
      ["Last entry", ({ head }) => number(head?.index ?? null), "figure"],
    ],
    members,
    "This member knows of no others yet.",
  );
  return panel("Members", null, list);
}

/** @param {Offload} offload */
function offloadPanel(offload) {
  const known = facts([
    ["State", badge(offload.error ? "failing" : offload.running ? "running" : "not_running")],
    ["Failure", offload.error && text(offload.error)],
    ["Bucket", text(offload.url)],
    ["Through entry", number(offload.through)],
    ["Lag", lagOf(offload)],
  ]);
  return panel("Offloading", null, known);
}

/** @param {Projection[]} projections */
function projectionsPanel(projections) {
  /** @type {Column<Projection>[]} */
  const columns = [
    ["State", ({ state }) => badge(state), "lead"],
    ["Projection", ({ name, stopped }) => [text(name), stopped && note(text(stopped))], "main"],
    ...PROGRESS_COLUMNS,
  ];
  return panel("Projections", null, table(columns, projections));
}
