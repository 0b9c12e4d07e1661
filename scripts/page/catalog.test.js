// Search, namespaces, streams, tables, the log and the past.

import assert from "node:assert/strict";

import { assertAllIsInSight, scenario } from "./scenario.js";
import { MINUTE, feed } from "./server.js";

const MATCHES = ".matches a";
const EVENTS = "[aria-label=History] .event";

scenario(
  "a search lists streams, dropped ones too, and works from the keyboard",
  async ({ server, page, shows, says, follow }) => {
    await server.createStream("md", "binance-trades-7f3");
    await server.createStream("md", "9c1", { logicalName: "Binance.book" });
    await server.call("DELETE", "namespaces/md/streams/binance-old");
    await server.declare([feed("BTC", { exchange: "binance" })]);
    for (let number = 10; number < 22; number++) await server.createStream("many", `s${number}`);
    await page.goto(server.url);
    await page.locator("#search").waitFor();
    await page.keyboard.press("/");
    await page.keyboard.type("BINANCE ", { delay: 60 });
    await shows(MATCHES, ["binance/spot/BTC/trades", "md/9c1", "md/binance-trades-7f3", "md/binance-old"]);
    await says("#screen", /logical name Binance\.book/);
    for (const key of ["ArrowDown", "ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
    await shows("main h2", ["md/binance-trades-7f3 "]);
    await page.keyboard.press("Tab");
    await shows("h2 a:focus", ["md"]);

    await page.fill("#search-text", "many/");
    await says("footer", /^More than 10 match/);
    await follow("Show more");
    await shows("footer", []);
    assert.equal(await page.locator(MATCHES).count(), 12);
    await page.fill("#search-text", "kraken");
    await shows(".empty", ["Nothing matches “kraken”."]);
  },
);

scenario(
  "each event names its stream, and a dropped stream links to its successor",
  async ({ server, page, shows, says }) => {
    await server.createStream("md", "fills");
    await server.createStream("md", "fills-test", { logicalName: "fills" });
    await server.call("DELETE", "namespaces/md/streams/fills-test?purge=true");
    await page.goto(`${server.url}/#view=stream&namespace=md&name=fills`);
    await says(EVENTS, /Stream dropped md\/fills-test \(another stream\)/);
    const own = (await page.locator(EVENTS).allTextContents()).filter(
      (event) => !event.endsWith("md/fills-test (another stream)"),
    );
    assert.deepEqual(own, ["Stream created md/fills"]);

    await page.locator(`${EVENTS} a`).first().click();
    await shows("main h2", ["md/fills-test dropped"]);
    await says("[aria-label=Tombstone]", /A purge was requestedSuccessormd\/fills$/);
    await page.locator("[aria-label=Tombstone] a").last().click();
    await shows("main h2", ["md/fills "]);
  },
);

scenario("the address holds the whole view", async ({ server, page, shows, follow }) => {
  await server.createStream("a/b", "c");
  await page.goto(server.url);
  await follow("Namespaces");
  await follow("a/b");
  await follow("c");
  await shows("main h2", ["a/b/c "]);
  const shared = page.url();
  await page.reload();
  await shows("main h2", ["a/b/c "]);
  await page.fill("#search-text", "B/C");
  await shows(MATCHES, ["a/b/c"]);
  await page.reload();
  await shows(MATCHES, ["a/b/c"]);
  assert.equal(await page.inputValue("#search-text"), "B/C");
  await page.goBack();
  await shows("main h2", ["a/b/c "]);
  assert.equal(await page.inputValue("#search-text"), "");
  await page.goBack();
  await shows("main h2", ["a/b"]);
  await page.goto("about:blank");
  await page.goto(shared);
  await shows("main h2", ["a/b/c "]);
});

scenario(
  "a resolution is shown layer by layer, and a history says who moved the table",
  async ({ server, page, shows, says, follow }) => {
    await server.call("POST", "table-catalogs", { name: "lake", type: "iceberg", connection: { password: "7654321" } });
    await server.call("PUT", "default-policy", { policy: { catalog_ref: "lake", base_schema_version: 1 } });
    await server.createStream("md", "a", {
      properties: { token: "7654321" },
      materialization: { primary_key: ["own"] },
    });
    await server.createStream("md", "b");
    await server.call("PUT", "namespaces/md/streams/a/protection", { protected: true });
    const materialization = { catalog_ref: "lake", primary_key: ["id"], table_naming: { table_name_template: "all" } };
    await server.call("POST", "namespaces?reason=tidying", { name: "md", materialization }, "platform");
    await page.goto(`${server.url}/#view=stream&namespace=md&name=a`);
    await shows("main h2", ["md/a protected"]);
    await shows("[aria-label=Resolution] s", ["lake", "1", '["id"]']);
    await says("[aria-label=Resolution] li:last-child", /^Table md\.all in lakeThe baseline's template/);
    await says(
      "[aria-label=History] li:first-child",
      /inherited.*platform.*tidying.*Tablemd\.a in lake → md\.all in lake/,
    );
    assert.doesNotMatch(await page.content(), /7654321/);

    await follow("md.all");
    await shows("td", ["md.all shared", "lake", "md/amd/b"]);
    await server.call("DELETE", "table-catalogs/lake");
    await follow("md/b");
    await says("[aria-label=Resolution] li:last-child", /^No tableThe table catalog lake is not registered/);
  },
);

scenario(
  "tables come a page at a time, and the shared ones can be listed alone",
  async ({ server, page, shows, follow }) => {
    await server.call("POST", "table-catalogs", { name: "lake", type: "iceberg" });
    await server.call("PUT", "default-policy", { policy: { catalog_ref: "lake" } });
    for (let number = 10; number < 36; number++) await server.createStream("n", `s${number}`);
    await server.createStream("n", "twin", { logicalName: "s10" });
    await page.goto(`${server.url}/#view=tables`);
    await follow("Next page");
    await shows("td.main a", ["n.s35"]);
    await follow("Shared");
    await shows("td.main a", ["n.s10"]);
  },
);

scenario(
  "the log names its actors, and leads to the catalog as it was",
  async ({ server, page, shows, says, follow }) => {
    const { index } = await server.createStream("md", "old");
    await server.call("DELETE", "namespaces/md/streams/old?reason=unused", undefined, "on-call");
    await server.declare([feed("A"), feed("B")]);
    await page.goto(`${server.url}/#view=log`);
    await shows("td[data-heading=Actor]", ["deploy", "on-call", "deploy"]);
    await says(
      "td.main",
      /^Declared x\/spot\/A\/trades and 1 more.*\n.*Stream dropped md\/old.*unused\nStream created md\/old$/,
    );
    await follow("Streams");
    await shows("td[data-heading=Actor]", ["on-call", "deploy"]);

    await follow(`entry ${index}`);
    await says("#moment", new RegExp(`^The catalog as of entry ${index}, `));
    await shows("td[data-heading=Actor]", ["deploy"]);
    await follow("md/old");
    await shows("h3", ["Record", "Resolution", "History"]);
    await page.fill("#search-text", "old");
    await shows("h3", ["Streams"]);
    await shows("#attention", ["Needs attention: 2 feeds absent"]);
    await follow("Back to now");
    await shows("h3", ["Dropped streams"]);

    const goTo = async (moment) => {
      await page.goto(`${server.url}/#view=log`);
      await page.fill("[name=at]", moment);
      await page.keyboard.press("Enter");
    };
    const { time } = (await server.call("GET", "entries")).items[1];
    await goTo(new Date(time).toISOString());
    await says("#moment", new RegExp(`^The catalog as of entry ${index + 1}, `));
    for (const [moment, problem] of [
      ["yesterday", /^Give the number of an entry/],
      ["2026-02-30", /^Give the number/],
      ["999", /999/],
    ]) {
      await goTo(moment);
      await says(".failure", problem);
    }
  },
);

scenario("hostile names stay text", async ({ server, page, shows, says, follow }) => {
  const names = [
    "<img src=x onerror=alert(1)>",
    `"'><script>alert(1)</script>`,
    "..",
    "a/b?c#d%2F&e=+ f",
    "名前",
    "W".repeat(1000),
  ];
  const assertOnlyText = async () => {
    assert.equal(await page.locator("body script, body img:not(h1 img)").count(), 0);
    assert.doesNotMatch(await page.textContent("body"), /[\u202e\u0085]/);
    await assertAllIsInSight(page);
  };
  for (const name of [...names, "\u202eflip\u0085"]) {
    const stream = { namespace: name, name: name.replaceAll("/", "|") };
    const segment = name === ".." ? "~.." : encodeURIComponent(name);
    const reason = new URLSearchParams({ reason: name });
    await server.call(
      "POST",
      `namespaces/${segment}/streams?${reason}`,
      { name: stream.name, properties: { [name]: name } },
      name,
    );
    await server.call("POST", `consumers/${segment}/lease`, { owner: name, duration_ms: 60 * MINUTE });
    await server.call("POST", "/v1/tenants", { name });
    await server.declare([
      { exchange: name, market_type: name, symbol: name, datatype: name, binding_id: name, stream },
    ]);
  }
  await page.goto(server.url);
  for (const name of [...names, "\\u{202e}flip\\u{85}"]) {
    await follow("Feeds");
    await follow(Array(4).fill(name).join("/"));
    await shows("h3", ["Outages", "Observation", "Declaration"]);
    await assertOnlyText();
    await follow(`${name}/${name.replaceAll("/", "|")}`);
    await shows("[aria-label=History] q", [name]);
    await assertOnlyText();
  }
  for (const tab of ["Feeds", "Namespaces", "Log", "Health"]) {
    await follow(tab);
    await says("#screen", /<script>/);
    await assertOnlyText();
  }
  await page.fill("#search-text", names[3]);
  await shows("h3", ["Feeds", "Streams", "Namespaces"]);
  await page.selectOption("#tenant", "..");
  await says(".empty", /^No feed is declared yet/);
});
