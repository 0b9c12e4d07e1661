// Tokens, tenants and other origins.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";

import { SYMBOLS, scenario } from "./scenario.js";
import { feed } from "./server.js";

async function signIn(page, secret) {
  await page.fill("#token", secret);
  await page.keyboard.press("Enter");
}

async function withTwoTenants(server) {
  await server.call("POST", "/v1/tenants", { name: "acme" });
  await server.declare([feed("THEIRS")]);
  await server.declare([feed("OURS")], "acme");
  return server.command("token", "create", "viewer", "--tenant", "acme");
}

scenario("a link outlasts signing in, and one to another tenant leads on", async ({ server, page, shows, follow }) => {
  const secret = await withTwoTenants(server);
  await page.goto(`${server.url}/#view=search&search=our`);
  await signIn(page, "wröng");
  await shows("#refusal", ["The token is unknown or revoked"]);
  await signIn(page, secret);
  await shows(".matches b", ["OURS"]);
  await page.reload();
  await shows(".matches b", ["OURS"]);
  await shows("#tenant option", ["acme"]);
  assert.ok(!page.url().includes(secret));

  await page.goto(`${server.url}/#tenant=default`);
  await shows(".empty", ["The token is for another tenant. Open acme."]);
  assert.doesNotMatch(await page.content(), /OURS|THEIRS/);
  await follow("acme");
  await shows(SYMBOLS, ["OURS"]);
});

scenario("a token that is forgotten or revoked leaves no name behind", async ({ server, page, shows }) => {
  const secret = await withTwoTenants(server);
  server.command("token", "create", "spare", "--operator");
  await page.goto(server.url);
  for (const end of [() => page.click("#sign-out"), () => server.command("token", "revoke", "viewer")]) {
    await signIn(page, secret);
    await page.fill("#search-text", "OURS");
    await shows(".matches b", ["OURS"]);
    await end();
    await page.locator("#token").waitFor();
    const typed = await page.locator("input").evaluateAll((inputs) => inputs.map((input) => input.value).join(""));
    assert.equal(typed, "");
    assert.doesNotMatch(page.url() + (await page.content()), /OURS|acme/);
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  }
});

scenario("a new tenant appears without a reload", async ({ server, page, shows, says, follow }) => {
  await page.goto(`${server.url}/#tenant=acme`);
  await says(".empty", /acme.* Open default\.$/);
  await server.call("POST", "/v1/tenants", { name: "acme" });
  await says(".empty", /^No feed is declared yet/);
  await server.call("POST", "/v1/tenants", { name: "beta" });
  await shows("#tenant option", ["default", "acme", "beta"]);

  const secret = server.command("token", "create", "early", "--tenant", "gamma");
  await signIn(page, secret);
  await says(".empty", /has not been created yet/);
  server.command("tenant", "create", "gamma");
  await follow("gamma");
  await says(".empty", /^No feed is declared yet/);
});

scenario("a page of another origin can neither read nor write", async ({ server, page, context }) => {
  const other = createServer((_, response) => response.end("<title>Other</title>")).listen(0, "127.0.0.1");
  context.after(() => other.unref().close());
  await once(other, "listening");
  await page.goto(`http://127.0.0.1:${other.address().port}`);
  const read = await page.evaluate(async (url) => {
    await fetch(url, { method: "POST", mode: "no-cors", body: '{"name":"planted"}' }).catch(() => {});
    return fetch(url).then(
      (response) => response.text(),
      () => "blocked",
    );
  }, `${server.url}/v1/tenants/default/namespaces`);
  assert.equal(read, "blocked");
  assert.deepEqual((await server.call("GET", "namespaces")).items, []);
});
