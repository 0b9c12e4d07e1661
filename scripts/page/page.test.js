// The status page, as a person uses it. Run it with scripts/check-page.sh.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { once } from "node:events";
import { test } from "node:test";

import { Rig } from "./rig.js";

const SYMBOLS = "#feeds [data-key]";
const COUNTS = "#counts b";
const MINUTE = 60_000;

const feed = (symbol, more) => ({ exchange: "x", market_type: "spot", symbol, datatype: "trades", ...more });
const scenario = (name, body) => test(name, (context) => Rig.run((rig, page) => body(rig, page, context)));

/** A small made-up deployment, with one feed in each kind of trouble. */
async function deploy(rig) {
  await rig.call("POST", "table-catalogs", { name: "lake", type: "iceberg", connection: { password: "7654321" } });
  await rig.call("PUT", "default-policy", { policy: { catalog_ref: "lake" } });
  const stream = { namespace: "market", name: "eth-trades" };
  await rig.call("POST", "namespaces/market/streams", { name: stream.name, properties: { owner: "ingest", token: "7654321" } });
  await rig.call("PUT", "namespaces/market/streams/eth-trades/partitions?reason=volume+doubled", { target: 4 }, "on-call");
  const perp = { exchange: "northpoint", market_type: "perp" };
  const rows = [
    [feed("BTC-USD", { exchange: "harbor" }), 240, 8_412_907, 4000],
    [feed("BTC-USD", { exchange: "harbor", datatype: "book" }), 35, 61_220_114, 4000],
    [feed("SOL-USD", { exchange: "harbor" }), 197 * MINUTE, 302_551, 4000],
    [feed("BTC-PERP", { ...perp, datatype: "funding", stale_after_ms: 480 * MINUTE }), 95 * MINUTE, 1095, 42 * MINUTE],
    [feed("BTC-PERP", perp), 1800, 12_048_330, 9000],
    [feed("XRP-PERP", perp), 12 * MINUTE, 77_016, 9000],
  ];
  await rig.declare([...rows.map(([it]) => it), feed("ETH-USD", { exchange: "harbor", stream, binding_id: "ingest-v2" })]);
  await rig.observe(rows);
  await rig.call("POST", "consumers/lake-writer/lease", { family: "streams", owner: "node-1", duration_ms: 60 * MINUTE });
}

scenario("a feed with a time in the future is not shown as present", async (rig, page) => {
  const [live, ahead] = [feed("A"), feed("B")];
  await rig.declare([live, ahead]);
  await rig.observe([[live, 0, 1, 0], [ahead, -480 * MINUTE, 1, 0]]);
  await page.goto(rig.url);
  await rig.shows(SYMBOLS, ["B", "A"]);
  await rig.shows("#feeds .badge", ["ahead", "present"]);
  assert.match(await page.innerText("#ahead"), /^1 of the feeds .*--time-zone/);

  await rig.observe([[ahead, 0, 1, 0]]);
  await rig.shows("#feeds .badge", ["present", "present"]);
  assert.ok(await page.isHidden("#ahead"));
});

scenario("it shows the worst first, filters, and opens a stream from the keyboard", async (rig, page) => {
  await deploy(rig);
  await page.goto(rig.url);
  await rig.shows(COUNTS, ["1", "2", "4"]);
  await rig.shows(SYMBOLS, ["ETH-USD", "SOL-USD", "XRP-PERP", "BTC-PERP", "BTC-USD", "BTC-USD", "BTC-PERP"]);
  await rig.shows("#feeds td:nth-child(6)", ["–", "3h 17m", "12m", "1h 35m", "35ms", "240ms", "1s"]);
  assert.match(await page.textContent("#feeds tbody tr:nth-child(4)"), /42m.* ago, overdue/);
  assert.match(await page.innerText("#overdue"), /^1 of these/);
  await rig.shows("#consumers td:nth-child(-n+2)", ["lake-writer", "running"]);
  assert.match(await page.textContent("#consumers td:last-child"), /^[1-9]/);
  assert.match(await page.textContent("#projections"), /presencecurrent/);
  await rig.picture("light", { fullPage: true });
  await rig.picture("status-page", { clip: { x: 0, y: 0, width: 1180, height: 612 } });
  const ground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await ground();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await ground(), light);

  await page.keyboard.press("/");
  await page.keyboard.type("ETH-USD");
  await rig.shows(SYMBOLS, ["ETH-USD"]);
  for (const key of ["Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await rig.shows("#detail h3", ["Feed", "Stream", "Table", "History"]);
  await page.click("#detail summary");
  const detail = await page.textContent("#detail");
  for (const part of ["market.eth-trades", "lake · iceberg", "Partitions4", "Stream grown: volume doubled", "on-call"]) {
    assert.ok(detail.includes(part), `${part} is not in ${detail}`);
  }
  assert.ok(!detail.includes("7654321"));
  await rig.picture("dark-detail");
  await page.keyboard.press("Escape");
  assert.equal(await page.evaluate(() => document.activeElement.textContent), "ETH-USD");

  await page.fill("[name=symbol]", "");
  await page.fill("[name=exchange]", "harbor");
  await rig.shows(SYMBOLS, ["ETH-USD", "SOL-USD", "BTC-USD", "BTC-USD"]);
  await page.fill("[name=exchange]", "");
  await page.click("#counts .stale");
  await rig.shows(SYMBOLS, ["SOL-USD", "XRP-PERP"]);
  await page.reload();
  await rig.shows(SYMBOLS, ["SOL-USD", "XRP-PERP"]);
  await page.setViewportSize({ width: 390, height: 760 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
  await rig.picture("narrow");
});

scenario("it follows changes, keeps the focus, and says when the server is gone", async (rig, page) => {
  await page.goto(rig.url);
  await page.getByText("No feed is declared yet").waitFor();
  await rig.declare([feed("A"), feed("B")]);
  await rig.shows(SYMBOLS, ["A", "B"]);
  await page.locator(SYMBOLS).first().focus();
  await rig.observe([[feed("A"), 0]]);
  await rig.shows(SYMBOLS, ["B", "A"]);
  await rig.shows(COUNTS, ["1", "0", "1"]);
  assert.equal(await page.evaluate(() => document.activeElement.textContent), "A");

  await rig.stop();
  await rig.shows("#pulse", ["Not live"]);
  await rig.serve();
  await rig.observe([[feed("B"), 2 * MINUTE]]);
  await rig.shows(COUNTS, ["0", "1", "1"]);
  assert.ok(await page.isHidden("#alert"));
});

scenario("hostile names stay text", async (rig, page) => {
  const names = ["<img src=x onerror=alert(1)>", `"'><script>alert(1)</script>`, "..", "a/b?c#d%2F&e=+ f", "名前", "W".repeat(1000)];
  for (const name of [...names, "\u202eflip\u001b[2J"]) {
    const stream = { namespace: name, name: name.replaceAll("/", "|") };
    const segment = name === ".." ? "~.." : encodeURIComponent(name);
    const reason = new URLSearchParams({ reason: name });
    await rig.call("POST", `namespaces/${segment}/streams?${reason}`, { name: stream.name, properties: { [name]: name } }, name);
    await rig.call("POST", `consumers/${segment}/lease`, { owner: name, duration_ms: MINUTE });
    await rig.call("POST", "/v1/tenants", { name });
    await rig.declare([{ exchange: name, market_type: name, symbol: name, datatype: name, binding_id: name, stream }]);
  }
  await page.goto(rig.url);
  await rig.shows(COUNTS, ["7", "0", "0"]);
  await rig.picture("hostile");
  for (const name of [...names, "\\u{202e}flip\\u{1b}[2J"]) {
    await page.getByRole("button", { name, exact: true }).click();
    await rig.shows("#detail h3", ["Feed", "Stream", "Table", "History"]);
    await rig.shows("#detail li bdi", [name, name]);
    assert.equal(await page.locator("body script, body img:not(h1 img)").count(), 0);
    await page.keyboard.press("Escape");
  }
  assert.doesNotMatch(await page.textContent("body"), /[\u202e\u001b]/);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 1180);
  await page.fill("[name=exchange]", names[3]);
  await rig.shows(SYMBOLS, [names[3]]);
  await page.selectOption("#tenant", "..");
  await rig.shows(COUNTS, ["0", "0", "0"]);
});

scenario("a dropped stream still has its history", async (rig, page) => {
  await rig.call("POST", "namespaces/a%2Fb/streams", { name: "c" });
  await rig.call("DELETE", "namespaces/a%2Fb/streams/c");
  await page.goto(rig.url);
  await page.fill("[name=stream]", "a/b/c");
  await page.keyboard.press("Enter");
  await rig.shows("#detail h3", ["Stream", "History"]);
  assert.match(await page.textContent("#detail"), /permanently deleted.*Stream dropped.*Stream created/);
});

scenario("with tokens it asks for one, shows only its tenant, and locks when it is revoked", async (rig, page) => {
  await rig.call("POST", "/v1/tenants", { name: "acme" });
  await Promise.all([rig.declare([feed("THEIRS")]), rig.declare([feed("OURS")], "acme")]);
  const secret = rig.token("create", "viewer", "--tenant", "acme");
  const enter = (text) => page.fill("#token", text).then(() => page.keyboard.press("Enter"));
  await page.goto(rig.url);
  await enter("wröng");
  await rig.shows("#alert", ["the token is unknown or revoked"]);
  await rig.picture("sign-in");
  await enter(secret);
  await rig.shows(SYMBOLS, ["OURS"]);
  await page.reload();
  await rig.shows(SYMBOLS, ["OURS"]);
  await rig.shows("#tenant option", ["acme"]);
  assert.ok(!page.url().includes(secret));

  await page.goto(`${rig.url}/#tenant=default`);
  await rig.shows("#alert", ["the token is for another tenant"]);
  assert.doesNotMatch(await page.innerText("body"), /OURS|THEIRS/);
  rig.token("revoke", "viewer");
  await page.locator("#token").waitFor();
  assert.doesNotMatch(await page.content(), /OURS/);
});

scenario("a page of another origin can neither read nor write", async (rig, page) => {
  const other = createServer((_, response) => response.end("<title>Other</title>")).listen(0, "127.0.0.1");
  await once(other, "listening");
  await page.goto(`http://127.0.0.1:${other.address().port}`).finally(() => other.unref().close());
  const read = await page.evaluate(async (url) => {
    await fetch(url, { method: "POST", mode: "no-cors", body: '{"name":"planted"}' }).catch(() => {});
    return fetch(url).then((response) => response.text(), () => "blocked");
  }, `${rig.url}/v1/tenants/default/namespaces`);
  assert.equal(read, "blocked");
  assert.deepEqual((await rig.call("GET", "namespaces")).items, []);
});

scenario("with 100,000 declarations it loads and holds only a screenful", async (rig, page, context) => {
  const feeds = Array.from({ length: 100_000 }, (_, at) => feed(`S${String(at).padStart(5, "0")}`));
  for (let at = 0; at < feeds.length; at += 10_000) await rig.declare(feeds.slice(at, at + 10_000));
  await rig.observe(feeds.slice(0, 1000).map((it, at) => [it, at % 10 ? 0 : 5 * MINUTE]));
  const symbols = (from) => feeds.slice(from, from + 25).map((it) => it.symbol);
  const timed = async (what, act, expected) => {
    const started = performance.now();
    await act();
    await rig.shows(SYMBOLS, expected);
    context.diagnostic(`${what}: ${Math.round(performance.now() - started)} ms`);
  };
  let largest = 0;
  page.on("response", (response) => (largest = Math.max(largest, response.headers()["content-length"] ?? Infinity)));

  await timed("first rows", () => page.goto(rig.url), symbols(1000));
  await rig.shows(COUNTS, ["99,000", "100", "900"]);
  await rig.picture("large");
  await timed("next page", () => page.click("#next"), symbols(1025));
  await rig.shows("#range", ["Showing 26–50 of 100,000"]);
  await timed("previous page", () => page.click("#previous"), symbols(1000));
  await timed("live change", () => rig.observe([[feeds[1000], 0]]), symbols(1001));
  await timed("filter without a match", () => page.fill("[name=datatype]", "tra"), []);
  await timed("filter that matches all", () => page.fill("[name=datatype]", "trades"), symbols(1001));
  await timed("filter by symbol", () => page.fill("[name=symbol]", "S77777"), ["S77777"]);
  assert.ok(largest < 64 * 1024, `one answer had ${largest} bytes`);
});
