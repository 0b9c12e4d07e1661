// The line at the top, and what the page says when the server stops answering.

import assert from "node:assert/strict";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { eventually, scenario } from "./scenario.js";
import { MINUTE, Server, feed, freeAddress } from "./server.js";

scenario(
  "when the server stops or freezes, every screen says how old its data is",
  async ({ server, page, shows, says, follow }) => {
    await server.declare([feed("A")]);
    await server.observe([feed("A")]);
    await page.setViewportSize({ width: 1180, height: 400 });
    await page.goto(server.url);
    await follow("x/spot/A/trades");
    for (const [interrupt, resume] of [
      [server.freeze, server.thaw],
      [server.stop, server.start],
    ]) {
      await shows("main h2", ["x/spot/A/trades present"]);
      await shows("#attention.good", ["Nothing needs attention."]);
      await says("#pulse", /^Live at entry/);
      await interrupt.call(server);
      await says("#pulse", /^Not live: read \d.* ago$/);
      await shows("#attention.good", []);
      await shows(".outdated h2", ["x/spot/A/trades present"]);
      await page.evaluate(() => scrollTo(0, document.body.scrollHeight));
      assert.ok((await page.locator("#pulse").boundingBox()).y >= 0);
      await resume.call(server);
    }
    await says("#pulse", /^Live at entry/);
    await shows(".failure", [""]);
  },
);

scenario(
  "a consumer that has stopped or hangs is at the top, with its entry",
  async ({ server, page, says, follow }) => {
    await server.call("POST", "consumers/hanging/lease", {
      family: "streams",
      owner: "node-1",
      duration_ms: 60 * MINUTE,
    });
    const { index } = await server.createStream("md", "a");
    await server.call("POST", "consumers/broken/lease", { owner: "node-1", duration_ms: 1 });
    await server.call("POST", "consumers/broken/diagnostics", { severity: "error", index, message: "no space left" });
    await page.goto(server.url);
    await says("#attention", new RegExp(`consumer broken stopped at entry ${index}`));

    // Rather than wait for the entry to grow old, this adds to the age that the server reports.
    await page.route("**/status", async (route) => {
      const status = await server.call("GET", "status");
      for (const consumer of status.consumers) consumer.lag_ms += 10 * MINUTE;
      await route.fulfill({ json: status });
    });
    await follow(`consumer hanging behind at entry ${index}`);
    await says("[aria-label=Consumers] td.main", new RegExp(`brokenAt entry ${index}: no space left`));
    await page.unrouteAll({ behavior: "wait" });
  },
);

scenario("a hidden tab keeps the count in its title true", async ({ server, page }) => {
  const hasTitle = (title) => eventually(async () => assert.equal(await page.title(), title));
  await server.declare([feed("A")]);
  await page.addInitScript(() => Object.defineProperty(document, "hidden", { value: true }));
  await page.goto(server.url);
  await hasTitle("(1) Streambook");
  await server.declare([feed("B")]);
  await hasTitle("(2) Streambook");
  await server.stop();
  await hasTitle("(?) Streambook");
});

scenario("offloading that fails needs attention", async ({ server, page, says, follow, picture }) => {
  const bucket = join(server.scratch, "bucket");
  await server.stop();
  await server.start(["--offload", bucket]);
  await server.createStream("md", "a");
  await page.goto(`${server.url}/#view=health`);
  await says("[aria-label=Offloading]", /running.*Lagnone/);
  rmSync(bucket, { recursive: true });
  writeFileSync(bucket, "");
  await server.createStream("md", "b");
  await follow("offloading fails");
  await says("[aria-label=Offloading]", /failingFailure/);
  await picture("desktop-offloading");
});

scenario("a member that does not answer needs attention", async ({ page, context, shows, says, picture }) => {
  const members = [new Server(), new Server(), new Server()];
  context.after(() => Promise.all(members.map((member) => member.remove())));
  const addresses = await Promise.all(members.map(freeAddress));
  const peers = addresses.map((address, position) => `${position + 1}=${address}`).join(",");
  await Promise.all(
    members.map((member, position) =>
      member.start(["--node-id", `${position + 1}`, "--peers", peers], addresses[position]),
    ),
  );
  await page.goto(`${members[0].url}/#view=health`);
  await shows("#attention", ["No feed is declared. Nothing else needs attention."]);
  await members[2].stop();
  await shows("#attention a", ["member 3 does not answer"]);
  await picture("desktop-members");
  await members[1].stop();
  await says("#attention", /the cluster has no quorum/);
});
