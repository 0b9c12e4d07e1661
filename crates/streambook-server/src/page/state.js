// What the page has read for its address, and the polls that keep it fresh.
//
// It asks for the status each second, and for the rest when the log has moved. A watch would send
// every event of a 100,000-row entry to each open tab only to say the same.

/** @import { Address } from "./address.js" */
/** @import { Health } from "./attention.js" */
/** @import { Draw } from "./screens.js" */
/** @import { Cluster, Page, PresenceCheck, Status } from "./types.js" */

import { hrefOf } from "./address.js";
import { Problem, get, tenantReader } from "./client.js";
import { readMoment } from "./moment.js";
import { Poll } from "./poll.js";
import { screenOf } from "./screens.js";

/** Answers also change with the clock, so each is read again at this age even if the log is still. */
const REFRESH_MS = 5000;
/** The page stops calling itself live once the status is this old, or another answer is. */
const STATUS_AGE_MAX_MS = 6000;
const ANSWER_AGE_MAX_MS = 20_000;
const TENANTS_LISTED = 1000;

export class State {
  /** @type {Address} */
  address = {};
  /** @type {Poll<string[]>} */
  tenants;
  /** @type {Poll<Status>} */
  status;
  /** @type {Poll<PresenceCheck>} */
  check;
  /** @type {Poll<Cluster | null>} */
  cluster;
  /** @type {Poll<Draw>} */
  screen;
  /**
   * The past moment that the address names, once it has been read.
   * @type {PresenceCheck | undefined}
   */
  moment;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.tenants = new Poll(onChange);
    this.status = new Poll(onChange, STATUS_AGE_MAX_MS / 2);
    this.check = new Poll(onChange);
    this.cluster = new Poll(onChange);
    this.screen = new Poll(onChange);
  }

  get polls() {
    return [this.tenants, this.status, this.check, this.cluster, this.screen];
  }

  /** @returns {Health | undefined} */
  get health() {
    const status = this.status.value;
    return status && { status, check: this.check.value, cluster: this.cluster.value };
  }

  /** The store's clock, which may differ from the browser's. */
  get now() {
    const check = this.check.value;
    return this.moment?.now ?? (check ? check.now + this.check.ageMs : Date.now());
  }

  /** When the oldest answer that is overdue was read, or undefined while the page is live. */
  get staleSince() {
    const followsLog = !this.address.at && !screenOf(this.address).refreshMs;
    const changing = followsLog ? [this.check, this.screen] : [this.check];
    const overdue = [
      ...[this.status].filter((poll) => poll.error || poll.ageMs > STATUS_AGE_MAX_MS),
      ...changing.filter((poll) => poll.error || poll.ageMs > ANSWER_AGE_MAX_MS),
    ];
    const times = overdue.filter((poll) => poll.value).map((poll) => poll.readAt);
    return times.length > 0 ? Math.min(...times) : undefined;
  }

  /** Stops reading, and forgets everything. */
  clear() {
    for (const poll of this.polls) poll.clear();
    this.address = {};
    this.moment = undefined;
  }

  /** Starts to read the tenants that the token may see. */
  followTenants() {
    this.#follow(this.tenants, async () => {
      /** @type {Page<{ name: string }>} */
      const page = await get(["tenants"], { limit: TENANTS_LISTED });
      return page.items.map((tenant) => tenant.name);
    });
  }

  /**
   * Starts to read what an address shows.
   * @param {Address} address
   */
  open(address) {
    const previous = this.address;
    const { tenant, at } = address;
    this.address = address;
    if (tenant !== previous.tenant) this.#followHealth(tenant);
    if (tenant && tenant !== previous.tenant) prepareSearch(tenant);
    if (tenant !== previous.tenant || at !== previous.at) this.moment = undefined;
    // A list stays on the screen while another filter or page of it loads.
    if (subjectOf(address) !== subjectOf(previous)) this.screen.clear();
    if (!tenant) return;
    const load = () => this.#loadScreen(tenant, address);
    const refreshMs = at ? Infinity : screenOf(address).refreshMs;
    if (refreshMs) this.screen.start(load, (poll) => !document.hidden && poll.ageMs > refreshMs);
    else this.#follow(this.screen, load, () => !document.hidden);
  }

  /** @param {string | undefined} tenant */
  #followHealth(tenant) {
    for (const poll of [this.status, this.check, this.cluster]) poll.clear();
    if (!tenant) return;
    const read = tenantReader(tenant);
    // A hidden tab reads on, so that the count in its title stays true.
    this.status.start(
      () => read(["status"]),
      (poll) => !document.hidden || poll.ageMs > REFRESH_MS,
    );
    this.#follow(this.check, () => read(["presence", "check"]));
    this.cluster.start(readCluster, (poll) => poll.value !== null && poll.ageMs > REFRESH_MS);
  }

  /**
   * Reads again whenever the log has moved or the answer has aged.
   * @template T
   * @param {Poll<T>} poll
   * @param {() => Promise<T>} load
   * @param {() => boolean} isWanted
   */
  #follow(poll, load, isWanted = () => true) {
    const head = () => this.status.value?.head.index;
    let loadedHead = head();
    const loadAtHead = () => {
      loadedHead = head();
      return load();
    };
    poll.start(loadAtHead, () => isWanted() && (head() !== loadedHead || poll.ageMs > REFRESH_MS));
  }

  /**
   * @param {string} tenant
   * @param {Address} address
   */
  async #loadScreen(tenant, address) {
    const moment = address.at ? (this.moment ?? (await readMoment(tenant, address.at))) : undefined;
    if (address === this.address) this.moment = moment;
    return screenOf(address).load({
      address,
      read: tenantReader(tenant, moment?.index),
      now: () => this.now,
      check: () => moment ?? this.check.value,
      health: () => this.health,
    });
  }
}

/**
 * Identifies what a screen is about, whatever its filters are.
 * @param {Address} address
 */
export function subjectOf({ tenant, at, view, namespace, name, exchange, market_type, symbol, datatype }) {
  const feed = view === "feed" ? { exchange, market_type, symbol, datatype } : {};
  return hrefOf({ tenant, at, view, namespace, name, ...feed });
}

/**
 * Has the server cache a tenant's names before the reader starts to type. A search that finds nothing
 * reads them all.
 * @param {string} tenant
 */
function prepareSearch(tenant) {
  // The reader's own search reports any failure.
  tenantReader(tenant)(["search"], { text: "\u0000", limit: 1 }).catch(() => undefined);
}

/**
 * Gives null for a single store, and for a token that may not ask.
 * @returns {Promise<Cluster | null>}
 */
async function readCluster() {
  try {
    return await get(["cluster"]);
  } catch (error) {
    if (error instanceof Problem && ["unsupported", "forbidden", "no_such_route"].includes(error.code ?? ""))
      return null;
    throw error;
  }
}
