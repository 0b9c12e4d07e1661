// A past moment, which the address gives as `at`: the number of an entry, or a time.

/** @import { PresenceCheck } from "./types.js" */

import { hrefWith } from "./address.js";
import { Problem, get, tenantReader } from "./client.js";
import { number, parseTime, time } from "./format.js";
import { link } from "./widgets.js";

/**
 * Checks the feeds as of `at`, which also gives that entry's index and time.
 *
 * The server keeps one replay. This request makes it, so that a screen's requests can share it.
 * @param {string} tenant
 * @param {string} at
 * @returns {Promise<PresenceCheck>}
 */
export async function readMoment(tenant, at) {
  return tenantReader(tenant, await indexOf(at))(["presence", "check"]);
}

/**
 * The server would replay a time again whenever the log has grown, so later requests name the entry.
 * @param {string} at
 */
async function indexOf(at) {
  if (/^\d[\d,]*$/.test(at)) return Number(at.replaceAll(",", ""));
  const at_time = parseTime(at);
  if (Number.isNaN(at_time)) {
    throw new Problem(422, { detail: "give the number of an entry, or a UTC time such as 2026-03-01 14:30" });
  }
  /** @type {{ index: number }} */
  const head = await get(["log", "head"], { at_time });
  return head.index;
}

/** @param {PresenceCheck | undefined} moment */
export function momentLine(moment) {
  const when = moment ? `entry ${number(moment.index)}, ${time(moment.now)}` : "a past moment";
  return [`The catalog as of ${when}. `, link(hrefWith({ at: undefined }), "Back to now")];
}
