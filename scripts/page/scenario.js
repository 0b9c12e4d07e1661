// Runs a test with a server of its own, and a tab to show its page in.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { chromium } from "playwright-core";

import { Server } from "./server.js";

const { CHROMIUM, SCREENSHOTS } = process.env;
const PATIENCE_MS = 120_000;

export const DESKTOP = { width: 1180, height: 760 };
export const PHONE = { width: 390, height: 760 };
/** The symbols in the list of feeds, and the counts above it. */
export const SYMBOLS = "td.main b";
export const COUNTS = ".counts b";

let browser;
before(async () => {
  browser = await chromium.launch({ executablePath: CHROMIUM });
});
after(() => browser?.close());

/** The test also fails on a script error, a breach of the content policy, a dialog, a write or a request to another host. */
export function scenario(name, body, viewport = DESKTOP) {
  test(name, async (context) => {
    const server = new Server();
    const page = await browser.newPage({ viewport });
    context.after(() => page.close().then(() => server.remove()));
    page.setDefaultTimeout(PATIENCE_MS);
    const faults = [];
    page.on("pageerror", (error) => faults.push(String(error)));
    page.on("dialog", (dialog) => dialog.dismiss().finally(() => faults.push(dialog.message())));
    page.on("console", (line) => /Content.Security|Trusted/i.test(line.text()) && faults.push(line.text()));
    page.on("request", (request) => {
      const isOwnPage = page.url().startsWith(`${server.url}/`);
      const isFine = new URL(request.url()).hostname === "127.0.0.1" && (request.method() === "GET" || !isOwnPage);
      if (!isFine) faults.push(`${request.method()} ${request.url()}`);
    });
    await server.start();
    await body({ server, page, context, ...assertionsOn(page) });
    assert.deepEqual(faults, []);
  });
}

/** Runs `check` until it passes. */
export async function eventually(check) {
  for (const started = Date.now(); ; await sleep(50)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() - started > PATIENCE_MS) throw error;
    }
  }
}

function assertionsOn(page) {
  const texts = (selector) => page.locator(selector).allTextContents();
  return {
    /** Waits until the elements that match have exactly these texts. */
    shows: (selector, expected) => eventually(async () => assert.deepEqual(await texts(selector), expected)),
    /** Waits until their texts, one on each line, match a pattern. */
    says: (selector, pattern) => eventually(async () => assert.match((await texts(selector)).join("\n"), pattern)),
    follow: (name) => page.getByRole("link", { name, exact: true }).first().click(),
    picture: async (name, options = { fullPage: true }) => {
      if (SCREENSHOTS) await page.screenshot({ path: join(SCREENSHOTS, `${name}.png`), ...options });
    },
  };
}

/** Fails if the page scrolls sideways, or if any text is cut off. */
export async function assertAllIsInSight(page) {
  const outOfSight = await page.evaluate(() => {
    const width = document.documentElement.clientWidth;
    const isCut = (element) => element.matches("html, .panel, td") && element.scrollWidth > element.clientWidth;
    const elements = [...document.querySelectorAll("html, body *")];
    return elements
      .filter((it) => isCut(it) || it.getBoundingClientRect().right > width + 0.5)
      .map((it) => it.outerHTML.slice(0, 200));
  });
  assert.deepEqual(outOfSight, []);
}
