// Keeps one answer of the server fresh, and knows how old it is.

const PAUSE_MS = 1000;
/** A slow answer earns a pause of this many times its duration, so that open tabs cannot keep a server busy. */
const PAUSE_FACTOR = 3;
const PAUSE_AFTER_FAILURE_MS = 2000;

/** @template T */
export class Poll {
  /**
   * The last answer. It outlasts a failure.
   * @type {T | undefined}
   */
  value;
  /**
   * Why the last attempt failed, if it did.
   * @type {Error | undefined}
   */
  error;
  /** When `value` arrived. */
  readAt = 0;

  /** This rises with each start and stop, so that the answer to an earlier request is dropped. */
  #run = 0;
  #onChange;
  #pauseMaxMs;

  /**
   * @param {() => void} onChange
   * @param {number} pauseMaxMs
   */
  constructor(onChange, pauseMaxMs = 10_000) {
    this.#onChange = onChange;
    this.#pauseMaxMs = pauseMaxMs;
  }

  get ageMs() {
    return Date.now() - this.readAt;
  }

  /**
   * Calls `load` now, and again after each pause at which it has failed or is due.
   * @param {() => Promise<T>} load
   * @param {(poll: Poll<T>) => boolean} isDue
   */
  async start(load, isDue) {
    const run = ++this.#run;
    while (run === this.#run) {
      const startedAt = Date.now();
      const [outcome] = await Promise.allSettled([load()]);
      if (run !== this.#run) return;
      if (outcome.status === "fulfilled") {
        this.value = outcome.value;
        this.readAt = Date.now();
      }
      this.error = outcome.status === "rejected" ? outcome.reason : undefined;
      this.#onChange();
      const pauseMs = Math.min(PAUSE_MS + PAUSE_FACTOR * (Date.now() - startedAt), this.#pauseMaxMs);
      await sleep(this.error ? PAUSE_AFTER_FAILURE_MS : pauseMs);
      while (run === this.#run && !this.error && !isDue(this)) await sleep(PAUSE_MS);
    }
  }

  /** Stops, and forgets the answer. */
  clear() {
    this.#run++;
    this.value = undefined;
    this.error = undefined;
  }
}

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
