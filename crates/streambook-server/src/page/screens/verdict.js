// What the list of feeds and a feed's own screen both say of a feed.

/** @import { Context } from "../screens.js" */
/** @import { Observation, PresenceRow } from "../types.js" */

import { el } from "../dom.js";
import { ago, duration, time } from "../format.js";
import { keyOf } from "../names.js";
import { badge, note, soft } from "../widgets.js";

/**
 * A row, with the time at which it lost its rows if it has.
 * @typedef {PresenceRow & { absentSince?: number | null }} Feed
 */

/**
 * @param {Context} context
 * @param {PresenceRow} row
 * @returns {Promise<Feed>}
 */
export async function withAbsence({ read }, row) {
  if (row.row_count !== 0) return row;
  /** @type {{ since: number | null }} */
  const absence = await read(["presence", "absence"], keyOf(row));
  return { ...row, absentSince: absence.since };
}

/** @param {PresenceRow} row */
export function verdict(row) {
  // A time in the future, or a lost observer, makes a dead feed look present.
  const isUnobserved = row.presence === "present" && row.observation_stale;
  const state = (row.ahead && "ahead") || (isUnobserved && "unobserved") || row.presence;
  return [badge(state), row.silenced ? soft(" silenced") : !row.open && soft(" closed")];
}

/**
 * @param {Observation & { absentSince?: number | null }} feed
 * @param {number} now
 */
export function lastEvent({ row_count, last_seen_ms, absentSince }, now) {
  if (absentSince) return [`no rows for ${duration(now - absentSince)}`, note(`since ${time(absentSince)}`)];
  if (!row_count || last_seen_ms === null) return soft("never");
  return [ago(last_seen_ms, now), note(time(last_seen_ms))];
}

/**
 * @param {Observation & { observation_stale?: boolean }} feed
 * @param {number} now
 */
export function observed({ observed_at, observation_stale }, now) {
  if (observed_at === null) return soft("never");
  const age = ago(observed_at, now);
  return observation_stale ? el("span", { class: "warn toned" }, `${age}, overdue`) : age;
}
