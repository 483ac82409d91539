// Starts Chromium, and gives tabs that are watched for anything that the console must never do, and ways to use them.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { delimiter, join } from "node:path";
import { peer } from "./servers.js";

export async function startBrowser() {
  const places = process.env.PATH.split(delimiter).map((directory) => join(directory, "chromium"));
  const executablePath = places.find((place) => existsSync(place));
  assert.ok(executablePath, "The console's test needs chromium on PATH.");
  const { chromium } = (await peer("playwright-core")).default;
  const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  return chromium.launch({ executablePath, args });
}

/**
 * Runs `use` in a tab with its own storage. It fails on a request to an origin that is not listed, a breach of the
 * content security policy, an uncaught error or a dialog.
 */
export async function inTab(browser, origins, options, use) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 760 }, ...options });
  context.setDefaultTimeout(30_000);
  const faults = [];
  context.on("request", (request) => {
    const url = new URL(request.url());
    if (url.protocol !== "data:" && !origins.includes(url.origin)) faults.push(`A request to ${url}`);
  });
  context.on("weberror", (error) => faults.push(error.error().stack));
  context.on("dialog", (dialog) => faults.push(`A dialog: ${dialog.message()}`) && dialog.dismiss());
  await context.exposeFunction("noteFault", (fault) => faults.push(fault));
  await context.addInitScript(() => {
    addEventListener("securitypolicyviolation", (event) =>
      noteFault(`${event.violatedDirective}: ${event.blockedURI}`),
    );
  });
  const page = await context.newPage();
  try {
    await use(page);
    assert.equal(await page.evaluate(() => window.ran), undefined, "Markup ran");
  } catch (error) {
    const shown = await page.locator("body").innerText();
    throw new Error([error.message, ...faults, "The page shows:", shown.slice(0, 3000)].join("\n"), { cause: error });
  } finally {
    await context.close();
  }
  assert.deepEqual(faults, []);
}

export const button = (page, name) => page.getByRole("button", { name, exact: true });
export const link = (page, name) => page.getByRole("link", { name, exact: true });
export const region = (page, name) => page.getByRole("region", { name, exact: true });
export const shows = (place, text) => place.getByText(text).first().waitFor();
export const reaches = (page, state) => page.locator(".turns:last-of-type .state", { hasText: state }).waitFor();

export async function say(page, text) {
  await page.getByLabel("Message").fill(text);
  await button(page, "Send").click();
}

export async function downloaded(page, name, place = page) {
  const [download] = await Promise.all([page.waitForEvent("download"), button(place, `Download ${name}`).click()]);
  return readFile(await download.path());
}
