// Starts the page, and turns what the reader does into changes of the address.

import { currentAddress, hrefOf, hrefTo, hrefWith } from "./address.js";
import { Problem, token } from "./client.js";
import { byId } from "./dom.js";
import { drawFrame, drawSignIn } from "./frame.js";
import { listenToKeys } from "./keys.js";
import { State, subjectOf } from "./state.js";

const TICK_MS = 1000;
const TYPING_PAUSE_MS = 120;

const state = new State(draw);
let isLocked = false;
/** Whether the token was just entered, and the server has yet to accept it. */
let isTokenUntried = false;
let typingTimer = 0;

function start() {
  isLocked = false;
  state.followTenants();
  openAddress();
}

function draw() {
  if (isLocked) return;
  const refusal = state.polls
    .map((poll) => poll.error)
    .find((error) => error instanceof Problem && error.status === 401);
  if (refusal) return lock(token.get() ? refusal.message : undefined);
  const tenant = state.tenants.value?.[0];
  if (state.tenants.value) isTokenUntried = false;
  if (tenant && !state.address.tenant) {
    history.replaceState(null, "", hrefOf({ ...currentAddress(), tenant }));
    state.open(currentAddress());
  }
  drawFrame(state);
}

/** @param {string} [refusal] */
function lock(refusal) {
  // A link that someone was sent must outlast signing in, but the last user's names must not.
  if (token.get() && !isTokenUntried) history.replaceState(null, "", "#");
  isLocked = true;
  clearTimeout(typingTimer);
  token.forget();
  state.clear();
  drawSignIn(refusal);
}

/** Shows an address that a link or the browser's history has set. */
function openAddress() {
  if (isLocked) return;
  const address = currentAddress();
  const hasMoved = Boolean(state.address.tenant) && subjectOf(address) !== subjectOf(state.address);
  clearTimeout(typingTimer);
  state.open(address);
  for (const input of document.querySelectorAll("input")) {
    if (input.type === "search") input.value = address[input.name] ?? "";
  }
  draw();
  if (hasMoved) {
    byId("screen").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

/**
 * Puts what was typed into the address. Only the start of a search adds to the browser's history.
 * @param {HTMLInputElement} input
 */
function applyTyped({ name, value }) {
  if (name === "search" && state.address.view !== "search") {
    history.pushState(null, "", hrefTo({ view: "search", search: value }));
  } else {
    history.replaceState(null, "", hrefWith({ [name]: value }));
  }
  state.open(currentAddress());
  draw();
}

document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement) || target.type !== "search") return;
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => applyTyped(target), TYPING_PAUSE_MS);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const fields = new FormData(/** @type {HTMLFormElement} */ (event.target));
  /** @param {string} name */
  const field = (name) => String(fields.get(name)).trim();
  if (fields.has("at")) location.hash = hrefWith({ at: field("at") });
  if (fields.has("token")) {
    // A header takes only ASCII, and anything else is simply not a token.
    token.set(field("token").replace(/[^!-~]/g, "?"));
    isTokenUntried = true;
    for (const form of document.forms) form.reset();
    start();
  }
});

byId("tenant").addEventListener("change", ({ target }) => {
  location.hash = hrefOf({ tenant: /** @type {HTMLSelectElement} */ (target).value });
});
byId("sign-out").addEventListener("click", () => lock());
addEventListener("hashchange", openAddress);
listenToKeys();
setInterval(draw, TICK_MS);
start();
