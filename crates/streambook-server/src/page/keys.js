// The keyboard's shortcuts: `/` goes to the search box, and the arrows move through its matches.

import { byId } from "./dom.js";

/** @type {Record<string, number | undefined>} */
const STEPS = { ArrowDown: 1, ArrowUp: -1 };

export function listenToKeys() {
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const target = targetOf(event.key);
    if (!(target instanceof HTMLElement)) return;
    event.preventDefault();
    target.focus();
  });
}

/**
 * Returns the element that a key moves the focus to, if it is a shortcut here.
 * @param {string} key
 */
function targetOf(key) {
  const focused = document.activeElement;
  const box = byId("search-text");
  if (key === "/") return focused?.matches("input, select") ? null : box;
  const stops = [box, ...document.querySelectorAll(".matches a")];
  const position = focused ? stops.indexOf(focused) : -1;
  const step = STEPS[key];
  return step && position >= 0 ? stops[position + step] : null;
}
