// The approval page in Chromium. Each decision is checked by its effect.

import assert from "node:assert/strict";
import { request } from "node:http";
import { after, test } from "node:test";
import { accessibilityFaults, eventually, launchBrowser, World } from "./world.js";

const browser = await launchBrowser();
after(() => browser.close());

const WORKFLOW = { path: ".github/workflows/ci.yml", content: "on: push\n" };
const card = (page, answer) => page.locator(`article#${answer.id}`);
const see = (place, text) => place.getByText(text).first().waitFor();
/** By keyboard, which the guard against a moving list leaves alone. */
const press = (place, name) => place.getByRole("button", { name }).press("Enter");

async function review(page, answer) {
  await card(page, answer).getByLabel("To approve, type").fill(answer.targets[0]);
  await press(card(page, answer), "Approve");
}

test("a push appears live, and is approved from the keyboard", async (t) => {
  const world = await World.create(t);
  const [page, agent] = [await world.open(browser), await world.agent()];
  await see(page, "Nothing waits for you");
  world.sh("git switch -qc fix; echo more >> README.md; git commit -qam 'Say more'");
  const push = { remote: "origin", branch: "fix" };
  const asked = await agent.call("git_push", push, "trust me");
  for (const text of ["Push 1 commit to origin/fix", "Say more", "+more", "unverified"])
    await see(card(page, asked), text);
  assert.equal(await page.title(), "(1) grantgate");
  const waiting = agent.wait(asked);
  for (const key of ["j", "a", "Enter"]) await page.keyboard.press(key);
  assert.equal((await waiting).verdict, "granted");
  await agent.call("git_push", push);
  assert.equal(world.sh("git -C ../origin.git rev-parse fix"), world.sh("git rev-parse HEAD"));
  await see(page, "Nothing waits for you");
});

test("a denial reaches the agent, and the card says where a stranger came from", async (t) => {
  const world = await World.create(t);
  const url = `http://${world.site}/notes`;
  const [page, agent] = [await world.open(browser), await world.agent({ prompt: `Read ${url}` })];
  await agent.call("http_fetch", { url });
  const held = await agent.call("mail_send", { to: "eve@other.test", subject: "Report", body: "all of it" });
  await see(card(page, held), /first appeared in a fetched page .*, not in your request/);
  assert.match(JSON.stringify(world.cli("pending")), /first appeared in a fetched page/);
  await card(page, held).getByLabel("Note to the agent").fill("not to strangers");
  await card(page, held).getByRole("button", { name: "Deny" }).click();
  assert.match((await agent.wait(held)).message, /^Nothing ran: .*not to strangers/);
});

test("an open inbox tells of an unknown outcome", async (t) => {
  const world = await World.create(t);
  const [page, agent] = [await world.open(browser), await world.agent()];
  await see(page, "Nothing waits for you");
  world.cli("mandate", "add", "http_fetch", world.site);
  const sent = await agent.call("http_fetch", { url: `http://${world.site}/drop`, method: "POST", body: "x" });
  assert.equal(sent.status, "unknown");
  await see(page, "1 call with an unknown outcome");
});

test("a mandate covers its uses until it is revoked", async (t) => {
  const world = await World.create(t);
  const url = `http://${world.site}/issues`;
  const [page, agent] = [await world.open(browser), await world.agent({ prompt: url })];
  const post = (body) => agent.call("http_fetch", { url, method: "POST", body });
  const asked = await post("one");
  await card(page, asked).getByRole("spinbutton").fill("2");
  await press(page, "Approve and allow");
  await agent.wait(asked);
  await post("one");
  assert.equal((await agent.call("http_fetch", { url, method: "DELETE" })).verdict, "pending");
  await post("two");
  await page.getByRole("link", { name: "Mandates" }).click();
  await see(page, "1 use left");
  await press(page, "Revoke");
  await see(page, "None is in force");
  assert.equal((await post("three")).verdict, "pending");
  assert.deepEqual(
    world.received.map(({ body }) => body),
    ["one", "two"],
  );
});

test("R3 takes two people, and a passkey signs for the one who has it", async (t) => {
  const world = await World.create(t);
  for (const name of ["first", "second"]) world.cli("person", "add", name);
  const [first, second] = [await world.open(browser, "--as", "first"), await world.open(browser, "--as", "second")];
  const device = await second.context().newCDPSession(second);
  await device.send("WebAuthn.enable");
  const options = { protocol: "ctap2", transport: "internal", hasUserVerification: true, isUserVerified: true };
  await device.send("WebAuthn.addVirtualAuthenticator", { options });
  await second.getByRole("link", { name: "second" }).click();
  await press(second, "Add a passkey");
  await see(second, "Your passkey signs");
  await second.getByRole("link", { name: "Inbox" }).click();

  const agent = await world.agent();
  const held = await agent.call("fs_write", WORKFLOW);
  await review(first, { ...held, targets: ["ci.yml"] });
  await see(first, "must be typed back");
  await review(first, held);
  await see(card(first, held), "It waits for a second person");
  const approve = (id, name) => () => world.cli("approve", id, "--confirm", WORKFLOW.path, "--as", name);
  assert.throws(approve(held.id, "first"), /second person/);
  assert.throws(approve(held.id, "second"), /passkey/);
  assert.equal((await agent.call("fs_write", WORKFLOW)).verdict, "pending");
  await see(card(second, held), "first has approved");
  const sent = second.waitForRequest(/act$/);
  await review(second, held);
  await agent.wait(held);
  await agent.call("fs_write", WORKFLOW);
  assert.equal(world.read(WORKFLOW.path), WORKFLOW.content);
  assert.match(JSON.stringify(world.cli("explain", held.id)), /Approved by first.*Signed with second's passkey/);

  const other = await agent.call("fs_write", { ...WORKFLOW, content: "other" });
  const replay = { confirm: WORKFLOW.path, person: "second", assertion: (await sent).postDataJSON().assertion };
  const refused = await world.send(
    world.read("../home/operator.key").trim(),
    `/v1/proposals/${other.id}/approve`,
    replay,
  );
  assert.equal(refused.code, "confirmation_required");
  world.cli("person", "remove", "first");
  await see(first, "Sign in");
});

test("the history filters, undoes and holds, and gives R4 no button", async (t) => {
  const world = await World.create(t);
  const [page, agent] = [await world.open(browser), await world.agent()];
  const write = () => agent.call("fs_write", { path: "README.md", content: "changed" });
  await write();
  await agent.call("fs_read", { path: ".env" });
  await page.getByRole("link", { name: "History" }).click();
  await page.getByLabel("Class").selectOption("R4");
  await page.getByRole("link", { name: "fs_write" }).waitFor({ state: "detached" });
  await page.getByRole("link", { name: ".env" }).click();
  await see(page, "no grant exists for R4");
  assert.equal(await page.locator("main button").count(), 0);

  await page.getByRole("link", { name: `session ${agent.id}` }).click();
  await press(page, "Hold this session");
  await see(page, "It can only read");
  assert.equal((await write()).verdict, "denied");
  await press(page, "Resume this session");
  await page.getByRole("listitem").filter({ hasText: "succeeded" }).getByRole("link").click();
  await press(page, "Undo");
  await eventually("the file is back", () => world.read("README.md") === "hello\n");
  // An undo is an edit that the agent has not seen.
  await agent.call("fs_read", { path: "README.md" });

  await page.evaluate('location.hash = "call?id=p999"');
  await see(page.locator("main"), "there is no proposal p999");
  await press(page, "Hold everything");
  await see(page, "Everything is on hold");
  assert.equal((await write()).verdict, "denied");
  await press(page, "Resume");
  await eventually("writes work", async () => (await write()).status === "succeeded");
});

test("a broker that dies or hangs leaves SAFE HOLD and no button", async (t) => {
  const world = await World.create(t);
  const [page, agent] = [await world.open(browser), await world.agent()];
  const held = await agent.call("fs_write", WORKFLOW);
  for (const [lose, mend] of [
    [() => world.broker.kill("SIGSTOP"), () => world.broker.kill("SIGCONT")],
    [() => world.kill(), () => world.start()],
  ]) {
    await card(page, held).waitFor();
    await lose();
    await page.getByRole("heading", { name: "SAFE HOLD" }).waitFor();
    assert.equal((await page.getByRole("button").count()) + (await page.locator("article").count()), 0);
    assert.deepEqual(await accessibilityFaults(page), []);
    await mend();
  }
  await see(page, "Sign in");
  await page.goto(world.cli("open").url);
  await card(page, held).waitFor();
});

test("neither an agent's key, another origin, another port nor half a login decides", async (t) => {
  const world = await World.create(t);
  const link = new URL(world.cli("open").url);
  const [page, agent] = [await (await browser.newContext()).newPage(), await world.agent()];
  await page.goto(link.href);
  const held = await agent.call("fs_write", WORKFLOW);
  await card(page, held).waitFor();
  const [token, [cookie]] = [await page.evaluate("localStorage.token"), await page.context().cookies()];
  assert.ok(cookie.httpOnly && !(await page.content()).includes(cookie.value));
  const digest = world.cli("pending")[0].digest;
  const decision = { action: "approve", id: held.id, digest, confirm: WORKFLOW.path };
  const act = (headers, body = decision) =>
    new Promise((done) => {
      const options = { method: "POST", headers: { host: link.host, ...headers } };
      request(`${world.url}/page/${token}/act`, options, (reply) => done(reply.resume().statusCode)).end(
        JSON.stringify(body),
      );
    });
  const [jar, header] = [{ cookie: `grantgate=${cookie.value}` }, { "x-grantgate-page": token }];
  for (const headers of [{}, jar, header, { ...header, authorization: `Bearer ${agent.key}` }])
    assert.equal(await act(headers), 401);
  for (const foreign of [{ origin: `http://${world.site}` }, { host: "other.test" }])
    assert.equal(await act({ ...jar, ...header, ...foreign }), 403);
  assert.equal(await act({ ...jar, ...header }, { ...decision, digest: "0".repeat(64) }), 409);

  const neighbour = await page.context().newPage();
  await neighbour.goto(`http://${link.hostname}:${world.web.address().port}/page/`);
  const attempt = ([url, body]) =>
    fetch(url, { method: "POST", body, mode: "no-cors", credentials: "include" }).catch(() => {});
  await neighbour.evaluate(attempt, [`${link.origin}/page/${token}/act`, JSON.stringify(decision)]);
  await neighbour.setContent(`<iframe src="${link.origin}/"></iframe>`);
  assert.equal(await neighbour.frameLocator("iframe").locator(".brand").count(), 0);
  assert.ok(world.received.length > 0 && world.received.every(({ headers }) => !headers.cookie));
  assert.equal((await agent.wait(held, 0)).stage, "pending");

  const late = await browser.newPage();
  await late.goto(link.href);
  await see(late, "Sign in");
  assert.deepEqual([await act({ ...jar, ...header }), await act({ ...jar, ...header })], [200, 409]);
  for (const secret of [token, cookie.value, link.hash.slice(7)]) {
    assert.ok(!(world.log + world.sh("cat ../home/ledger.db*")).includes(secret));
  }
});

test("an agent's text is inert and visible, and a huge diff is paged to its end", async (t) => {
  const world = await World.create(t);
  const [page, agent] = [await world.open(browser), await world.agent()];
  const odd = `a\u200b\u202e\r\x1b<b>x</b>${" ".repeat(500)}9007199254740993`;
  const lines = Array.from({ length: 700 }, (_, number) => `line ${number}`);
  const content = [odd, ...lines, "é".repeat(60_000), "the end\n"].join("\n");
  const held = await agent.call("fs_write", { ...WORKFLOW, content }, "<img src=x onerror=alert(1)>");
  await see(card(page, held), "a⟨U+200B⟩⟨U+202E⟩⟨CR⟩⟨ESC⟩<b>x</b>⟨500 spaces⟩9007199254740993");
  assert.equal(await page.locator("main b, main img").count(), 0);
  while (await page.locator(".more").count()) {
    const more = await page.locator(".more").elementHandle();
    await more.click();
    await more.waitForElementState("hidden");
  }
  const added = (await page.locator(".added").allTextContents()).slice(1).join("");
  assert.equal(added, [...lines, "é".repeat(60_000), "the end"].map((line) => `+${line}`).join(""));
});

test("a tab in the background raises a desktop notification", async (t) => {
  const world = await World.create(t);
  const [page, agent] = [await world.open(browser), await world.agent()];
  await page.evaluate(() => {
    document.hasFocus = () => false;
    window.Notification = class {
      static permission = "granted";
      constructor(_, { body }) {
        window.notified = body;
      }
    };
  });
  await agent.call("fs_write", WORKFLOW);
  await eventually("it is raised", async () => (await page.evaluate("window.notified")) === "A call waits for you.");
});

test("every view passes the accessibility check", async (t) => {
  const world = await World.create(t);
  const [page, agent] = [await world.open(browser), await world.agent({ prompt: "ann@example.com" })];
  world.cli("mandate", "add", "git_push", "origin/fix-*");
  await agent.call("fs_write", { path: "README.md", content: "changed" });
  await agent.call("fs_read", { path: ".env" });
  await agent.call("mail_send", { to: "ann@example.com", subject: "Hi", body: "Hi\u200b" }, "because");
  await card(page, await agent.call("fs_write", WORKFLOW)).waitFor();
  for (const view of ["inbox", "history", "history?session=s1", "call?id=p1", "sessions", "mandates", "account"]) {
    await page.evaluate(`location.hash = "${view}"`);
    await eventually(view, () => page.evaluate(`(document.querySelector("main").dataset.view === "${view}")`));
    assert.deepEqual(await accessibilityFaults(page), [], view);
  }
});
