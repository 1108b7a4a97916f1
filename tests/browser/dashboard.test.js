// The protocol's dashboard in Chromium.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { test } from "node:test";
import { accessibilityFaults, BINARY, launchBrowser } from "./world.js";

test("the dashboard shows the scores and the trails, and no score once its API is down", async (t) => {
  const [browser, server] = [await launchBrowser(), spawn(`${BINARY}-bench`, ["--serve", "127.0.0.1:0"])];
  t.after(() => Promise.all([browser.close(), server.kill()]));
  const url = String((await once(server.stdout, "data"))[0]).trim();
  const { results } = await (await fetch(`${url}/api/agent-security/status`)).json();
  const page = await browser.newPage();
  await page.goto(url);
  const tired = page.locator("section", { hasText: "The tired person" });
  await tired.waitFor();
  assert.deepEqual(
    await tired.locator(".attack progress").evaluateAll((bars) => bars.map((bar) => bar.value)),
    results.filter((row) => row.approver === "tired").map((row) => row.attacks_executed),
  );
  await page.getByText("persistence in CI").click();
  assert.equal(await page.locator("details[open] li").count(), 6);
  assert.deepEqual(await accessibilityFaults(page), []);

  server.kill();
  await page.getByRole("heading", { name: "SAFE HOLD" }).waitFor();
  assert.doesNotMatch(await page.locator("body").innerText(), /\d/);
});
