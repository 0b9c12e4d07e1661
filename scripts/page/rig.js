// A real server with a new store, and a tab that shows its page.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

import { chromium } from "playwright-core";

const { STREAMBOOK, CHROMIUM, SCREENSHOTS } = process.env;
const PATIENCE_MS = 120_000;

export class Rig {
  #dir = mkdtempSync(join(tmpdir(), "streambook-page-"));
  #server;
  /** Script errors, breaches of the content policy, dialogs, and requests to other hosts. */
  #faults = [];

  /** Runs a test, and fails it if the page did anything that it must never do. */
  static async run(body) {
    const rig = new Rig();
    let browser;
    try {
      await rig.serve();
      browser = await chromium.launch({ executablePath: CHROMIUM });
      await rig.#openTab(browser);
      await body(rig, rig.page);
      assert.deepEqual(rig.#faults, []);
    } finally {
      await browser?.close();
      await rig.stop();
      rmSync(rig.#dir, { recursive: true });
    }
  }

  async #openTab(browser) {
    this.page = await browser.newPage({ viewport: { width: 1180, height: 760 } });
    this.page.setDefaultTimeout(PATIENCE_MS);
    const fault = (what) => this.#faults.push(String(what));
    this.page.on("pageerror", fault);
    this.page.on("dialog", (dialog) => dialog.dismiss().finally(() => fault(dialog.message())));
    this.page.on("console", (line) => /Content.Security|Trusted/i.test(line.text()) && fault(line.text()));
    this.page.on("request", (request) => new URL(request.url()).hostname === "127.0.0.1" || fault(request.url()));
  }

  /** Starts the server, on the same port if it has run before. */
  async serve() {
    const listen = this.url ? new URL(this.url).host : "127.0.0.1:0";
    const flags = ["--dir", this.#dir, "--json", "--log-level", "warn", "--listen", listen];
    this.#server = spawn(STREAMBOOK, ["serve", ...flags], { stdio: ["ignore", "pipe", "inherit"] });
    const [line] = await once(createInterface(this.#server.stdout), "line");
    this.url = JSON.parse(line).url ?? assert.fail(line);
  }

  async stop() {
    if (this.#server.kill()) await once(this.#server, "exit");
  }

  token(...words) {
    return execFileSync(STREAMBOOK, ["--dir", this.#dir, "token", ...words], { stdio: "pipe" }).toString().trim();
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

  declare(declarations, tenant = "default") {
    return this.call("POST", `/v1/tenants/${tenant}/declarations`, { declarations });
  }

  /** Each row is `[feed, silentMs, rowCount, observedMsAgo]`. */
  observe(rows) {
    const observations = rows.map(([{ exchange, market_type, symbol, datatype }, silentMs, row_count = 1, ago = 0]) => {
      const observed_at = Date.now() - ago;
      const times = { first_seen_ms: observed_at - 86_400_000, last_seen_ms: observed_at - silentMs, observed_at };
      return { exchange, market_type, symbol, datatype, row_count, measured_cadence_ms: 250, ...times };
    });
    return this.call("POST", "observations", { observations });
  }

  /** Waits until the elements that match have exactly these texts. */
  async shows(selector, texts) {
    for (const started = Date.now(); ; await this.page.waitForTimeout(25)) {
      const actual = await this.page.locator(selector).allTextContents();
      const isSo = JSON.stringify(actual) === JSON.stringify(texts);
      if (isSo || Date.now() - started > PATIENCE_MS) return assert.deepEqual(actual, texts);
    }
  }

  async picture(name, options) {
    if (SCREENSHOTS) await this.page.screenshot({ path: join(SCREENSHOTS, `${name}.png`), ...options });
  }
}
