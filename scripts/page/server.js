// A real server with a new store, on loopback.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

const { STREAMBOOK } = process.env;

export const MINUTE = 60_000;

export const feed = (symbol, more) => ({ exchange: "x", market_type: "spot", symbol, datatype: "trades", ...more });

/** Returns an address that nothing listens on. */
export async function freeAddress() {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = listener.address();
  await once(listener.close(), "close");
  return `127.0.0.1:${port}`;
}

export class Server {
  /** It holds the store, and has room for anything else that a test needs. */
  scratch = mkdtempSync(join(tmpdir(), "streambook-page-"));
  #dir = join(this.scratch, "store");
  #process;

  /** Starts the server, by default on the port that it last had. */
  async start(flags = [], listen = this.url ? new URL(this.url).host : "127.0.0.1:0") {
    const words = ["serve", "--dir", this.#dir, "--json", "--log-level", "error", "--listen", listen, ...flags];
    const env = { ...process.env, STREAMBOOK_CLUSTER_SECRET: "only-for-this-test" };
    this.#process = spawn(STREAMBOOK, words, { env, stdio: ["ignore", "pipe", "inherit"] });
    const [line] = await once(createInterface(this.#process.stdout), "line");
    this.url = JSON.parse(line).url ?? assert.fail(line);
  }

  async stop() {
    this.thaw();
    if (this.#process?.kill()) await once(this.#process, "exit");
  }

  /** Leaves connections open and unanswered. */
  freeze() {
    this.#process.kill("SIGSTOP");
  }

  thaw() {
    this.#process?.kill("SIGCONT");
  }

  async remove() {
    await this.stop();
    rmSync(this.scratch, { recursive: true });
  }

  /** Runs a command on the store, and returns what it prints. */
  command(...words) {
    return execFileSync(STREAMBOOK, ["--dir", this.#dir, ...words], { stdio: "pipe" })
      .toString()
      .trim();
  }

  /** Calls the API. A path without a leading slash lies under the tenant `default`. */
  async call(method, path, body, actor = "deploy") {
    const url = new URL(path, `${this.url}/v1/tenants/default/`);
    const headers = { "Content-Type": "application/json", "Streambook-Actor": encodeURIComponent(actor) };
    const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
    const answer = await response.json();
    assert.ok(response.ok, JSON.stringify(answer));
    return answer;
  }

  createStream(namespace, name, { logicalName, ...fields } = {}) {
    const properties = { ...fields.properties, "lakestream.source.logical.name": logicalName };
    return this.call("POST", `namespaces/${encodeURIComponent(namespace)}/streams`, { name, ...fields, properties });
  }

  declare(declarations, tenant = "default") {
    return this.call("POST", `/v1/tenants/${tenant}/declarations`, { declarations });
  }

  /** Records that these feeds had been silent for `silentMs` when they were observed, `agoMs` ago. */
  observe(feeds, { silentMs = 0, agoMs = 0, rows = 1, actor = "ingest-1" } = {}) {
    const observed_at = Date.now() - agoMs;
    const times = { first_seen_ms: observed_at - 1440 * MINUTE, last_seen_ms: observed_at - silentMs, observed_at };
    const observations = feeds.map(({ exchange, market_type, symbol, datatype }) => {
      return { exchange, market_type, symbol, datatype, row_count: rows, measured_cadence_ms: 250, ...times };
    });
    return this.call("POST", "observations", { observations }, actor);
  }
}
