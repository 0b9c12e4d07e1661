// The list of feeds, and a feed's own screen.

import assert from "node:assert/strict";

import { COUNTS, SYMBOLS, assertAllIsInSight, eventually, scenario } from "./scenario.js";
import { MINUTE, feed } from "./server.js";

const numbered = (count) => Array.from({ length: count }, (_, number) => feed(`S${String(number).padStart(5, "0")}`));
const symbolsOf = (feeds) => feeds.map((it) => it.symbol);

scenario(
  "the filter matches part of a name in any case, and the counts follow it",
  async ({ server, page, shows, follow }) => {
    const feeds = [
      feed("ETH-USDT", { exchange: "kraken" }),
      feed("BTC-USDT", { exchange: "kraken" }),
      feed("SOL-USDT"),
    ];
    await server.declare(feeds);
    await server.observe([feeds[0], feeds[2]]);
    await page.goto(server.url);
    await shows(COUNTS, ["1", "0", "2", "0"]);
    for (const typed of ["krak", "Kraken"]) {
      await page.fill("[name=filter]", "no such feed");
      await shows(".empty", ["No feed matches."]);
      await page.fill("[name=filter]", typed);
      await shows(SYMBOLS, ["BTC-USDT", "ETH-USDT"]);
      await shows(COUNTS, ["1", "0", "1", "0"]);
    }
    await page.fill("[name=filter]", "");
    await page.keyboard.type("ETH-USDT ", { delay: 60 });
    await shows(SYMBOLS, ["ETH-USDT"]);
    assert.equal(await page.inputValue("[name=filter]"), "ETH-USDT ");

    // Earlier releases made addresses such as this one.
    await page.goto(`${server.url}/#tenant=default&exchange=kraken&presence=absent`);
    await shows(SYMBOLS, ["BTC-USDT"]);
    await shows(COUNTS, ["1", "0", "1", "0"]);
    await follow("exchange: kraken ×");
    await shows(COUNTS, ["1", "0", "2", "0"]);
  },
);

scenario(
  "present feeds that nobody observes are the first thing that it says",
  async ({ server, page, shows, says }) => {
    const feeds = numbered(300);
    await server.declare(feeds);
    await server.observe(feeds, { agoMs: 360 * MINUTE });
    await page.goto(server.url);
    await shows("#attention", ["Needs attention: 300 feeds not observed lately · observer ingest-1 lost"]);
    await shows(".badge", Array(25).fill("unobserved"));
    await shows(".counts .present", []);
    assert.throws(() => server.command("presence", "--check"), { status: 1 });

    await server.call("POST", "silences?reason=maintenance", { exchange: "x", until: Date.now() + 60 * MINUTE });
    await shows("#attention", ["Nothing needs attention. (300 unhealthy feeds silenced)"]);
    assert.match(server.command("presence", "--check"), /300 silenced/);
    await server.observe(feeds);
    await says(".counts .present", /300/);
  },
);

scenario("a silent feed shows its last event's time, and an age that ticks", async ({ server, page, says }) => {
  await server.declare([feed("A")]);
  await server.observe([feed("A")], { silentMs: 16_000, agoMs: 5 * MINUTE });
  const [{ last_seen_ms }] = (await server.call("GET", "presence")).items;
  await page.goto(server.url);
  const cell = "td[data-heading='Last event']";
  await says(cell, new RegExp(`^[5-9]m.* ago.* ${new Date(last_seen_ms).toISOString().slice(11, 19)} UTC$`));
  const before = await page.textContent(cell);
  server.freeze();
  await eventually(async () => assert.notEqual(await page.textContent(cell), before));
});

scenario(
  "when the feeds of a later page recover, it turns to those that are left",
  async ({ server, page, shows, follow }) => {
    const feeds = numbered(40);
    await server.declare(feeds);
    await page.goto(`${server.url}/#presence=absent`);
    await follow("Next page");
    await shows(SYMBOLS, symbolsOf(feeds.slice(25)));
    await server.observe(feeds.slice(25));
    await shows(SYMBOLS, symbolsOf(feeds.slice(0, 25)));
    await shows(COUNTS, ["25", "0", "15", "0"]);
  },
);

scenario("the longest silence comes first, and the focus follows a row", async ({ server, page, shows }) => {
  const silences = { A: 2, B: 200, C: 20 };
  await server.declare(Object.keys(silences).map((symbol) => feed(symbol)));
  for (const [symbol, minutes] of Object.entries(silences))
    await server.observe([feed(symbol)], { silentMs: minutes * MINUTE });
  await page.goto(server.url);
  await shows(SYMBOLS, ["B", "C", "A"]);
  assert.deepEqual(server.command("presence").match(/(?<=spot\/)\w/g), ["B", "C", "A"]);

  await page.locator("td.main a").first().focus();
  await server.observe([feed("B")]);
  await shows(SYMBOLS, ["C", "A", "B"]);
  await shows("a:focus b", ["B"]);
});

scenario("a feed that lost its files says since when", async ({ server, page, says }) => {
  await server.declare([feed("LOST"), feed("NEVER")]);
  await server.observe([feed("LOST")], { agoMs: 200 * MINUTE });
  await server.observe([feed("LOST")], { agoMs: 130 * MINUTE, rows: 0 });
  await server.observe([feed("LOST"), feed("NEVER")], { rows: 0 });
  await page.goto(server.url);
  await says("td[data-heading='Last event']", /^no rows for 2h 1\dmsince .* UTC\nnever$/);
});

scenario("a feed with a time in the future is not shown as present", async ({ server, page, shows, says }) => {
  await server.declare([feed("A"), feed("B")]);
  await server.observe([feed("A")]);
  await server.observe([feed("B")], { silentMs: -480 * MINUTE });
  await page.goto(server.url);
  await shows(SYMBOLS, ["B", "A"]);
  await shows(".badge", ["ahead", "present"]);
  await says(".notice", /^1 feed .*--time-zone/);
  await shows("#attention", ["Needs attention: 1 feed ahead of the clock"]);

  await server.observe([feed("B")]);
  await shows(".badge", ["present", "present"]);
  await shows(".notice", []);
});

scenario("the count of undeclared feeds leads to them", async ({ server, page, shows, says, follow }) => {
  await server.observe([feed("STRAY")], { rows: 1234 });
  await page.goto(server.url);
  await shows(COUNTS, ["0", "0", "0", "1"]);
  await page.click(".counts .undeclared");
  await follow("x/spot/STRAY/trades");
  await shows("main h2", ["x/spot/STRAY/trades undeclared"]);
  await says("dl", /Rows1,234/);
});

scenario("a feed's outages lie on a timeline", async ({ server, page, shows, follow }) => {
  await server.declare([feed("A")]);
  for (const [minutesAgo, silentMinutes] of [
    [360, 5],
    [350, 0],
    [30, 5],
    [15, 0],
  ]) {
    await server.observe([feed("A")], { agoMs: minutesAgo * MINUTE, silentMs: silentMinutes * MINUTE });
  }
  await page.goto(server.url);
  await follow("x/spot/A/trades");
  await page.getByRole("img", { name: "A timeline with 2 outages" }).waitFor();
  await follow("Hour");
  await page.getByRole("img", { name: "A timeline with 1 outage" }).waitFor();
  await shows("td[data-heading='Down for']", ["15m"]);
  const { width } = await page.locator(".timeline path").evaluate((path) => ({ width: path.getBBox().width }));
  assert.equal(Math.round(width), 250);
});

scenario("names are shown as they are", async ({ server, page }) => {
  const symbols = [`${"LONG-".repeat(30)}1`, `${"LONG-".repeat(30)}2`, "SPXW  261218C05000000"];
  await server.declare(symbols.map((symbol) => feed(symbol)));
  await page.goto(server.url);
  await eventually(async () => assert.deepEqual(await page.locator(SYMBOLS).allInnerTexts(), symbols));
  await assertAllIsInSight(page);
});

scenario("with 100,000 declarations it holds only a screenful", async ({ server, page, shows, follow }) => {
  const feeds = numbered(100_000);
  for (let start = 0; start < feeds.length; start += 10_000) await server.declare(feeds.slice(start, start + 10_000));
  let largest = 0;
  page.on("response", (response) => (largest = Math.max(largest, response.headers()["content-length"] ?? Infinity)));
  await page.goto(server.url);
  await shows(COUNTS, ["100,000", "0", "0", "0"]);
  await follow("Next page");
  await shows(SYMBOLS, symbolsOf(feeds.slice(25, 50)));
  await page.fill("[name=filter]", "s77777");
  await shows(SYMBOLS, ["S77777"]);
  assert.ok(largest < 64 * 1024, `one answer had ${largest} bytes`);
});
