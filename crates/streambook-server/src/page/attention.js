// The line at the top, which says whether anything needs attention.

/** @import { Content } from "./dom.js" */
/** @import { Cluster, Consumer, PresenceCheck, Status } from "./types.js" */

import { hrefTo } from "./address.js";
import { explain } from "./client.js";
import { counted, number, words } from "./format.js";
import { joined, link, soft, text } from "./widgets.js";

/**
 * What is known of the store now. A single store, or a token that may not ask, has no `cluster`.
 * @typedef {{ status: Status, check?: PresenceCheck, cluster?: Cluster | null }} Health
 */

/**
 * Something that needs attention, and how many things it stands for.
 * @typedef {{ content: Content, count: number }} Finding
 */

/** A consumer whose command hangs keeps its lease, and shows only by how long its next entry has waited. */
const RUNNING_LAG_MAX_MS = 60_000;
/** These three are the thresholds of the alert rules. */
const UNOWNED_LAG_MAX_MS = 15 * 60_000;
const OFFLOAD_LAG_MAX_MS = 30 * 60_000;
const CLOCK_SKEW_MAX_MS = 30_000;
const FAILING_STATES = ["retrying", "stopped", "owner_stale", "held"];
const NAMES_SHOWN = 3;

/**
 * Returns a consumer's state, or `behind` if only its lag is wrong.
 * @param {Consumer} consumer
 */
export function consumerState({ state, lag_ms }) {
  if (FAILING_STATES.includes(state)) return state;
  return lag_ms > (state === "running" ? RUNNING_LAG_MAX_MS : UNOWNED_LAG_MAX_MS) ? "behind" : state;
}

/** @param {Consumer} consumer */
export const isFailing = (consumer) => [...FAILING_STATES, "behind"].includes(consumerState(consumer));

/**
 * Returns the entry that a consumer has not got past, if there is one.
 * @param {Consumer} consumer
 * @param {Status} status
 */
export function pendingEntry({ diagnostic, lag }, { head }) {
  return diagnostic?.index ?? (lag > 0 ? head.index - lag + 1 : undefined);
}

/**
 * @param {Health} health
 * @param {Error} [checkError] Why the feeds could not be checked.
 * @returns {Finding[]}
 */
export function findingsOf({ status, check, cluster }, checkError) {
  const unchecked = checkError ? [onHealthScreen("feeds cannot be checked: ", text(explain(checkError)))] : [];
  return [
    ...storeFindings(status),
    ...unchecked,
    ...(check ? feedFindings(check) : []),
    ...firstFew(consumerFindings(status), "consumer"),
    ...(cluster ? memberFindings(cluster) : []),
  ];
}

/**
 * @param {Finding[]} findings
 * @param {PresenceCheck | undefined} check
 * @returns {{ tone: string, content: Content }}
 */
export function attentionLine(findings, check) {
  const silenced = check?.silenced ? soft(` (${counted(check.silenced, "unhealthy feed")} silenced)`) : null;
  if (findings.length > 0) {
    return {
      tone: "bad",
      content: [
        "Needs attention: ",
        joined(
          findings.map((it) => it.content),
          " · ",
        ),
        silenced,
      ],
    };
  }
  if (!check) return { tone: "", content: "Checking the feeds…" };
  if (check.feeds === 0) return { tone: "", content: "No feed is declared. Nothing else needs attention." };
  return { tone: "good", content: ["Nothing needs attention.", silenced] };
}

/**
 * @param {...Content} content
 * @returns {Finding}
 */
const onHealthScreen = (...content) => ({
  content: link(hrefTo({ view: "health", at: undefined }), content),
  count: 1,
});

/**
 * @param {Finding[]} findings
 * @param {string} noun
 */
function firstFew(findings, noun) {
  const count = findings.length - NAMES_SHOWN;
  if (count <= 0) return findings;
  return [...findings.slice(0, NAMES_SHOWN), { ...onHealthScreen(counted(count, `more ${noun}`)), count }];
}

/** @param {Status} status */
function storeFindings(status) {
  const { offload } = status;
  const stopped = status.projections.filter((projection) => projection.state === "stopped");
  const troubles = [
    status.writes_stopped && "writes have stopped",
    (status.log_damage || status.data_damage) && "the store is damaged",
    status.data_stopped && "the partition logs have stopped",
    status.data_outage && "the partition logs are out of reach",
    status.clock_skew_ms > CLOCK_SKEW_MAX_MS && "the log is ahead of the clock",
    ...stopped.map(({ name, applied }) => ["projection ", text(name), ` stopped at entry ${number(applied + 1)}`]),
    status.signing?.error && "signing fails",
    offload?.error && "offloading fails",
    offload?.running && !offload.error && offload.lag_ms > OFFLOAD_LAG_MAX_MS && "offloading is behind",
  ];
  return troubles.filter(Boolean).map((trouble) => onHealthScreen(trouble));
}

/**
 * @param {PresenceCheck} check
 * @returns {Finding[]}
 */
function feedFindings(check) {
  const reasons = [
    { count: check.absent, reason: "absent", presence: "absent" },
    { count: check.stale, reason: "stale", presence: "stale" },
    { count: check.ahead, reason: "ahead of the clock", presence: "present" },
    { count: check.unobserved, reason: "not observed lately", presence: "present" },
  ];
  const feeds = reasons
    .filter(({ count }) => count > 0)
    .map(({ count, reason, presence }) => {
      return { count, content: link(hrefTo({ presence, at: undefined }), `${counted(count, "feed")} ${reason}`) };
    });
  const lost = check.lost_observers;
  if (lost.length === 0) return feeds;
  const names = [joined(lost.slice(0, NAMES_SHOWN).map(text), ", "), lost.length > NAMES_SHOWN && " and more"];
  // An observer's feeds are counted already.
  return [...feeds, { ...onHealthScreen(lost.length === 1 ? "observer " : "observers ", names, " lost"), count: 0 }];
}

/** @param {Status} status */
function consumerFindings(status) {
  return status.consumers.filter(isFailing).map((consumer) => {
    const index = pendingEntry(consumer, status);
    const place = index !== undefined && ` at entry ${number(index)}`;
    return onHealthScreen("consumer ", text(consumer.id), ` ${words(consumerState(consumer))}`, place);
  });
}

/** @param {Cluster} cluster */
function memberFindings({ has_quorum, members }) {
  const failing = members.filter((member) => member.problem);
  const findings = failing.map((member) => onHealthScreen(`member ${member.node_id} does not answer`));
  return has_quorum ? findings : [onHealthScreen("the cluster has no quorum"), ...findings];
}
