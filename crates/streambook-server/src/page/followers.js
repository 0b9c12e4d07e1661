// How far each consumer and projection has got.

import { badge, byId, duration, el, number, soft, table, text, update } from "./show.js";

const CONSUMERS_SHOWN = 100;

function lag({ lag, lag_ms }) {
  if (lag === 0) return soft("none");
  return [`${number(lag)} ${lag === 1 ? "entry" : "entries"}`, soft(`, ${duration(lag_ms)}`)];
}

const named = (name, why) => [text(name), why && el("small", { class: "why" }, text(why))];

const PROGRESS = [
  ["State", (it) => badge(it.state)],
  ["Applied", (it) => number(it.applied), "number"],
  ["Lag", lag, "number"],
];
const CONSUMERS = [["Name", (it) => named(it.id, it.diagnostic?.message)], ...PROGRESS];
const PROJECTIONS = [["Name", (it) => named(it.name, it.stopped)], ...PROGRESS];

export function showFollowers({ consumers, projections }) {
  const worst = consumers.toSorted((a, b) => !a.diagnostic - !b.diagnostic || b.lag - a.lag);
  const hidden = worst.splice(CONSUMERS_SHOWN).length;
  update(
    byId("consumers"),
    table(CONSUMERS, worst, "Nothing consumes this tenant's log."),
    hidden > 0 && el("p", { class: "empty" }, `And ${number(hidden)} more, none further behind.`),
  );
  update(byId("projections"), table(PROJECTIONS, projections, ""));
}
