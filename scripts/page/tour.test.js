// Visits every screen of a small made-up deployment, at the widths of a desktop and of a phone.

import assert from "node:assert/strict";

import { DESKTOP, PHONE, assertAllIsInSight, scenario } from "./scenario.js";
import { MINUTE, feed } from "./server.js";

/** Each screen's name, its address, and something that it says once it has loaded. */
const SCREENS = [
  ["feeds", "", /XRP-PERP/],
  ["undeclared", "presence=undeclared", /DOGE-USD/],
  ["feed", "view=feed&exchange=harbor&market_type=spot&symbol=SOL-USD&datatype=trades", /% uptime/],
  ["search", "view=search&search=eth", /Dropped streams/],
  ["namespaces", "view=namespaces", /its own/],
  ["namespace", "view=namespace&namespace=market", /eth-trades-7f3/],
  ["stream", "view=stream&namespace=market&name=eth-trades-7f3", /volume doubled/],
  ["dropped", "view=stream&namespace=market&name=eth-trades-09a", /Successor/],
  ["tables", "view=tables", /shared/],
  ["log", "view=log", /ingest-1/],
  ["past", "view=namespace&namespace=market&at=5", /eth-trades-09a/],
  ["health", "view=health", /the table is locked/],
];

async function createStreams(server) {
  await server.call("POST", "table-catalogs", { name: "lake", type: "iceberg" });
  await server.call("PUT", "default-policy", { policy: { catalog_ref: "lake" } });
  await server.call("POST", "namespaces", { name: "market", properties: { owner: "market-data" } });
  await server.createStream("market", "btc-trades-41c", { logicalName: "btc_trades" });
  await server.createStream("market", "eth-trades-09a", { logicalName: "eth_trades" });
  await server.call("DELETE", "namespaces/market/streams/eth-trades-09a?reason=wrong+schema");
  await server.createStream("market", "eth-trades-7f3", {
    logicalName: "eth_trades",
    materialization: { primary_key: ["trade_id"] },
  });
  await server.createStream("scratch", "btc-replay", {
    materialization: { table_identifier: { namespace: "market", name: "btc_trades_v2" } },
  });
  await server.call(
    "PUT",
    "namespaces/market/streams/eth-trades-7f3/partitions?reason=volume+doubled",
    { target: 4 },
    "on-call",
  );
  const policy = {
    catalog_ref: "lake",
    primary_key: ["id"],
    table_naming: { table_name_template: "${stream.logicalName}_v2" },
  };
  await server.call("PUT", "namespaces/market/policy?reason=new+layout", { policy }, "platform");
}

/** Gives one feed each kind of trouble. */
async function createFeeds(server) {
  const harbor = (symbol, more) => feed(symbol, { exchange: "harbor", ...more });
  const perp = (symbol, more) => feed(symbol, { exchange: "northpoint", market_type: "perp", ...more });
  const sol = harbor("SOL-USD", { binding_id: "ingest-v2" });
  const latest = [
    [harbor("BTC-USD"), { silentMs: 240, rows: 8_412_907 }],
    [harbor("BTC-USD", { datatype: "book" }), { silentMs: 35, rows: 61_220_114 }],
    [harbor("ETH-USD"), { rows: 0 }],
    [sol, { silentMs: 47 * MINUTE, rows: 302_551 }],
    [perp("BTC-PERP", { datatype: "funding", stale_after_ms: 480 * MINUTE }), { silentMs: 95 * MINUTE, rows: 1095 }],
    [perp("XRP-PERP"), { silentMs: 12 * MINUTE, rows: 77_016 }],
  ];
  await server.declare(latest.map(([declaration]) => declaration));
  for (let minutesAgo = 1440; minutesAgo > 0; minutesAgo -= 12) {
    const isDown = minutesAgo < 48 || (minutesAgo > 400 && minutesAgo < 470) || minutesAgo === 1080;
    await server.observe([sol], { agoMs: minutesAgo * MINUTE, silentMs: isDown ? 5 * MINUTE : 0 });
  }
  await server.observe([harbor("ETH-USD")], { agoMs: 140 * MINUTE });
  await server.observe([harbor("ETH-USD")], { agoMs: 135 * MINUTE, rows: 0 });
  await server.observe([harbor("DOGE-USD")], { rows: 5120 });
  for (const [declaration, observation] of latest) await server.observe([declaration], { agoMs: 4000, ...observation });
}

async function createConsumers(server) {
  await server.call("POST", "consumers/key-mirror/lease", { family: "kv", owner: "node-1", duration_ms: 60 * MINUTE });
  await server.call("POST", "consumers/lake-writer/lease", { family: "streams", owner: "node-2", duration_ms: 1 });
  const message = "the table is locked by another writer, and the commit was given up after five attempts";
  await server.call("POST", "consumers/lake-writer/diagnostics", { severity: "error", index: 4, message });
}

for (const [device, viewport] of Object.entries({ desktop: DESKTOP, phone: PHONE })) {
  const tour = async ({ server, page, says, picture }) => {
    for (const create of [createStreams, createFeeds, createConsumers]) await create(server);
    for (const [name, address, content] of SCREENS) {
      await page.goto(`${server.url}/#tenant=default&${address}`);
      await says("#screen", content);
      await says("#attention", /1 feed absent · 2 feeds stale · consumer lake-writer stopped at entry 4/);
      await assertAllIsInSight(page);
      await picture(`${device}-${name}`);
      if (viewport === DESKTOP && name === "feeds")
        await picture("status-page", { clip: { x: 0, y: 0, width: 1180, height: 692 } });
    }
    const reason = await page.getByText("the table is locked").boundingBox();
    assert.ok(reason.width > 200, `a consumer's reason is ${reason.width} px wide`);

    const ground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await ground();
    await page.emulateMedia({ colorScheme: "dark" });
    assert.notEqual(await ground(), light);
    await picture(`${device}-dark`);

    const secret = server.command("token", "create", "viewer", "--operator");
    await page.fill("#token", secret);
    await picture(`${device}-sign-in`);
    await page.keyboard.press("Enter");
    await says("#screen", /the table is locked/);
    await server.stop();
    await says("#attention", /^The state of the store is unknown: the server does not answer/);
    await assertAllIsInSight(page);
    await picture(`${device}-stopped`);
  };
  scenario(`every screen fits a ${device}`, tour, viewport);
}
