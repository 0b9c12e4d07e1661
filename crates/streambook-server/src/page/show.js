// Values as people read them. A string only ever becomes a text node.

const UNITS = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "m"], [1000, "s"], [1, "ms"]];
// Control characters, and those that reorder or break the text around them.
const HAZARDS = /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;

export const byId = (id) => document.getElementById(id);

export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export const printable = (value) =>
  String(value).replace(HAZARDS, (hazard) => `\\u{${hazard.codePointAt(0).toString(16)}}`);

/** A user's text, kept from reordering its neighbours. */
export const text = (value) => el("bdi", { title: printable(value) }, printable(value));
export const soft = (...children) => el("span", { class: "soft" }, ...children);
export const words = (name) => name.replaceAll("_", " ");
export const badge = (state) => el("span", { class: `badge ${state}` }, words(state));
export const number = (value) => (value == null ? soft("–") : value.toLocaleString("en"));

/** A length of time in its largest unit and the next, rounded down: `250ms`, `1m`, `3h 20m`. */
export function duration(ms) {
  const at = UNITS.findIndex(([size]) => ms >= size);
  if (at < 0) return "0s";
  const [[size, unit], [smaller, smallerUnit] = []] = UNITS.slice(at);
  const rest = smaller >= 1000 ? Math.floor((ms % size) / smaller) : 0;
  return `${Math.floor(ms / size)}${unit}${rest ? ` ${rest}${smallerUnit}` : ""}`;
}

export const ago = (ms) => (ms < 1000 ? "just now" : `${duration(ms)} ago`);

export function time(ms) {
  const date = new Date(ms);
  return isNaN(date) ? String(ms) : `${date.toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

/** Each column is `[heading, cellOf, className]`. */
export function table(columns, rows, whenEmpty) {
  if (rows.length === 0) return el("p", { class: "empty" }, whenEmpty);
  const head = columns.map(([heading, , kind = ""]) => el("th", { scope: "col", class: kind }, heading));
  const cells = (row) => columns.map(([, cellOf, kind = ""]) => el("td", { class: kind }, cellOf(row)));
  const body = rows.map((row) => el("tr", {}, cells(row)));
  return el("table", {}, el("thead", {}, el("tr", {}, head)), el("tbody", {}, body));
}

/** Gives `parent` these children. What is unchanged stays in place, with its focus and selection. */
export function update(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  reconcile(parent, el("div", {}, ...children));
  // Focus follows a row that has moved.
  if (focused && document.activeElement.dataset.key !== focused) {
    const moved = [...parent.querySelectorAll("[data-key]")].find((it) => it.dataset.key === focused);
    moved?.focus({ preventScroll: true });
  }
}

function reconcile(parent, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, at) => {
    const old = parent.childNodes[at];
    if (old instanceof HTMLDetailsElement) child.open = old.open;
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.cloneNode().isEqualNode(child.cloneNode())) reconcile(old, child);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}
