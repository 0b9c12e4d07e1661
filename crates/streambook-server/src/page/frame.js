// Draws the page: the bar, the line of findings, the tabs, and the screen beneath them.

/** @import { Content } from "./dom.js" */
/** @import { State } from "./state.js" */

import { hrefOf } from "./address.js";
import { attentionLine, findingsOf } from "./attention.js";
import { Problem, explain, token } from "./client.js";
import { byId, el, update } from "./dom.js";
import { ago, capitalized, number, printable } from "./format.js";
import { momentLine } from "./moment.js";
import { tabs } from "./screens.js";
import { empty, joined, link, paragraph, text } from "./widgets.js";

/** @param {State} state */
export function drawFrame(state) {
  const { address, staleSince } = state;
  const obstacle = tenantObstacle(state);
  byId("sign-in").hidden = true;
  byId("sign-out").hidden = !token.get();
  byId("content").hidden = false;
  byId("search").hidden = byId("tabs").hidden = Boolean(obstacle);
  byId("content").classList.toggle("outdated", staleSince !== undefined && !obstacle);
  drawTenants(state);
  drawPulse(state, Boolean(obstacle));
  drawAttention(state, Boolean(obstacle));
  update(byId("tabs"), tabs(address));
  byId("moment").hidden = !address.at || Boolean(obstacle);
  update(byId("moment"), address.at && momentLine(state.moment));
  update(byId("screen"), obstacle ? el("section", { class: "panel" }, obstacle) : screenContent(state));
}

/**
 * Asks for a token, and leaves nothing that the last one could see.
 * @param {string} [refusal] Why the last one was refused.
 */
export function drawSignIn(refusal = "") {
  for (const id of ["tenant", "attention", "tabs", "moment", "screen"]) update(byId(id));
  for (const id of ["tenant", "search", "sign-out", "content"]) byId(id).hidden = true;
  for (const form of document.forms) form.reset();
  document.title = "Streambook";
  drawLine("pulse", "", "Locked");
  update(byId("refusal"), printable(capitalized(refusal)));
  byId("sign-in").hidden = false;
  byId("token").focus();
}

/**
 * @param {string} id
 * @param {string} tone
 * @param {Content} content
 */
function drawLine(id, tone, content) {
  byId(id).className = tone;
  update(byId(id), content);
}

/** @param {State} state */
function drawTenants({ tenants, address: { tenant } }) {
  const names = [...new Set([...(tenants.value ?? []), ...(tenant ? [tenant] : [])])];
  const select = /** @type {HTMLSelectElement} */ (byId("tenant"));
  update(
    select,
    names.map((name) => el("option", { value: name }, printable(name))),
  );
  // Setting the value would move the highlight of an open menu.
  if (select.value !== tenant) select.value = tenant ?? "";
  select.hidden = names.length === 0;
}

/**
 * @param {State} state
 * @param {boolean} isBlocked
 */
function drawPulse({ status, tenants, staleSince }, isBlocked) {
  if (isBlocked) drawLine("pulse", "", "Connected");
  else if (staleSince !== undefined) drawLine("pulse", "bad", `Not live: read ${ago(staleSince, Date.now())}`);
  else if (status.value) drawLine("pulse", "good", `Live at entry ${number(status.value.head.index)}`);
  else drawLine("pulse", "", status.error || tenants.error ? "Not connected" : "Connecting");
}

/**
 * @param {State} state
 * @param {boolean} isBlocked
 */
function drawAttention({ health, status, check, staleSince }, isBlocked) {
  const findings = health ? findingsOf(health, check.error) : [];
  const count = findings.reduce((sum, finding) => sum + finding.count, 0);
  const prefix = status.error ? "(?) " : count > 0 && `(${number(count)}) `;
  document.title = `${prefix || ""}Streambook`;

  byId("attention").hidden = isBlocked;
  const { tone, content } = attentionLine(findings, check.value);
  if (status.error) {
    drawLine("attention", "bad", ["The state of the store is unknown: ", text(explain(status.error)), "."]);
  } else if (staleSince !== undefined) {
    drawLine("attention", "warn", ["The server is slow to answer. When it last did: ", content]);
  } else {
    drawLine("attention", tone, health ? content : "Checking…");
  }
}

/**
 * Says why the address's tenant cannot be shown, if it cannot, and where to go instead.
 * @param {State} state
 * @returns {Content}
 */
function tenantObstacle({ tenants, status: { error } }) {
  if (tenants.value?.length === 0)
    return empty("The token's tenant has not been created yet. It will open here when it is.");
  if (!(error instanceof Problem && [403, 404, 422].includes(error.status))) return null;
  const links = (tenants.value ?? []).map((tenant) => link(hrefOf({ tenant }), text(tenant)));
  return empty(text(capitalized(error.message)), ". Open ", joined(links, ", "), ".");
}

/** @param {State} state */
function screenContent({ screen: { value: draw, error }, tenants }) {
  const failure = error ?? (draw ? undefined : tenants.error);
  // The screen keeps its place among the children, and so its focus, when a failure comes or goes.
  return [
    el("div", { class: "failure", role: "alert" }, failure && paragraph(text(capitalized(explain(failure))), ".")),
    draw ? draw() : !failure && empty("Loading…"),
  ];
}
