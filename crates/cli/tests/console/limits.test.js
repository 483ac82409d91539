// Takes the console to each of its limits, and one past it. Run: node limits.test.js PATH_TO_ERRAND

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { after, describe, test } from "node:test";
import { button, downloaded, inTab, reaches, region, say, shows, startBrowser } from "./browser.js";
import { callers, startErrand, startProvider, WORKER } from "./servers.js";

const binary = process.argv[2];
assert.ok(binary, "Give the path of the errand binary.");

// A release ends all that a worker holds, so each test that holds a task has an agent of its own.
const agents = ["talker", "reciter", "counter"].map((name) => `[agents.${name}]\nworker = ${WORKER}`).join("\n");
const [browser, errand] = await Promise.all([startBrowser(), startErrand(binary, { "errand.toml": agents })]);
after(() => Promise.all([browser.close(), errand.stop()]));

const send = (...given) => errand.send("", ...given);
const numbered = (prefix, first, last) => Array.from({ length: last - first + 1 }, (_, at) => prefix + (first + at));
const wireCalls = (page) => page.getByRole("complementary", { name: "Wire" }).locator("li");

function visit(view, use) {
  return inTab(browser, [errand.url], {}, async (page) => {
    await page.goto(`${errand.url}/console/#/${view}`);
    await use(page);
  });
}

/** 500,000 characters in which no word comes twice. */
const longest = (word) => `${word}${numbered(" ", 1, 90_000).join("")}`.slice(0, 499_999).concat(".");
const CUT = "The rest is too long to show. Download it.";

/** A diff of such texts would be too long to read. */
function assertText(found, expected) {
  assert.deepEqual([found.length, found.slice(-60)], [expected.length, expected.slice(-60)]);
  assert.ok(found === expected, "The texts differ before their ends");
}

// The first test waits ten seconds for the server, and the others run meanwhile.
describe("limits", { concurrency: 2, timeout: 120_000 }, () => {
  test("8 sign-ins reach the provider at once, and others wait their turn for 10 seconds", async (t) => {
    const [gate, held] = [new EventEmitter(), []];
    let open = false;
    const provider = await startProvider(
      () => new Promise((pass) => held.push(pass) && (open ? pass() : gate.emit("held"))),
    );
    t.after(provider.stop);
    const guarded = await startErrand(binary, { "errand.toml": `${callers(provider.url)}\n${agents}` });
    t.after(guarded.stop);
    async function ask(route, given) {
      const post = given && { method: "POST", headers: { "Content-Type": "application/json" } };
      const response = await fetch(`${guarded.url}/console/api/${route}`, { ...post, body: JSON.stringify(given) });
      return `${response.status} ${await response.text()}`;
    }
    async function assertHeld(count) {
      while (held.length < count) await once(gate, "held");
      // Beginning takes no place. These round trips also give a trade that is not held back the time to arrive.
      const begun = await Promise.all(Array.from({ length: 50 }, () => ask("login")));
      for (const answer of begun) assert.match(answer, /^200 .*response_type=code/);
      assert.equal(held.length, count);
    }

    const began = performance.now();
    const trades = numbered("code", 1, 24).map((code) => ask("token", { code, verifier: "v".repeat(43) }));
    await assertHeld(8);
    held[0]();
    assert.match(await Promise.race(trades), /^400 .*the provider refused it/);
    await assertHeld(9);

    // The 8 at the provider time out as the 15 that wait do, so up to 8 of those may still get a place.
    const busy = /^503 .*Too many sign-ins are under way/s;
    const turnedAway = trades.map(async (trade) => assert.match(await trade, busy));
    await Promise.any(turnedAway);
    assert.ok(performance.now() - began >= 10_000);
    open = true;
    for (const pass of held) pass();
    const refused = (await Promise.all(trades)).filter((answer) => busy.test(answer));
    assert.equal(held.length, trades.length - refused.length);

    await inTab(browser, [guarded.url, provider.url], {}, async (page) => {
      await page.goto(`${guarded.url}/console/`);
      await button(page, "Continue with OpenID").click();
      await button(page, "Agree").click();
      await shows(page.getByRole("banner"), "visitor");
    });
  });

  test("a message, an artifact and a file show 500,000 characters, and download whole", async () => {
    const shown = longest("echo");
    for (const extra of ["", "!"]) {
      const text = shown + extra;
      const file = { raw: btoa(text), mediaType: "text/plain", filename: "long.txt" };
      const { id } = await send("talker", "", {}, { parts: [{ text }, file] });
      await visit(`tasks/talker/${id}`, async (page) => {
        const [timeline, artifacts] = [region(page, "Timeline"), region(page, "Artifacts")];
        assertText(await timeline.locator(".verbatim").textContent(), shown + (extra && CUT));
        assertText(await artifacts.locator(".markdown").textContent(), shown + (extra && CUT));
        await timeline.getByText("Source", { exact: true }).click();
        assertText(await timeline.locator("pre").textContent(), shown + (extra && "…"));
        if (!extra) return;
        assertText(String(await downloaded(page, "text.txt", timeline)), text);
        assertText(String(await downloaded(page, "long.txt", timeline)), text);
        assertText(String(await downloaded(page, "echo.txt")), text);
      });
    }
  });

  test("a streamed text is cut by the chunk that takes it past 500,000 characters", async () => {
    const text = longest("recite");
    const { id } = await send("reciter", text, { returnImmediately: true });
    await visit(`tasks/reciter/${id}`, async (page) => {
      const artifact = page.locator(".artifact .markdown");
      await shows(artifact, text.slice(-20));
      assertText(await artifact.textContent(), text);
      await send("reciter", "release");
      await shows(page.locator(".state"), "Completed");
      assertText(await artifact.textContent(), text + CUT);
      assertText(String(await downloaded(page, "output.txt")), `${text}!`);
    });
  });

  test("a timeline shows 1,000 steps, and then drops the oldest but the first", async () => {
    const { id } = await send("counter", "count 998 hold", { returnImmediately: true });
    // A page that opened sooner could see a state that a snapshot lacks, and so have one more step.
    while (!(await errand.call("", "counter", "GetTask", { id })).status.message);
    await visit(`tasks/counter/${id}`, async (page) => {
      const timeline = page.locator(".timeline");
      const steps = () => timeline.locator("li > .row > :is(h3:not(:has(+ button)), button)").allTextContents();
      const note = page.getByText("Only the first step and the last");
      await shows(timeline, "Holding");
      assert.deepEqual(await steps(), ["Caller", ...numbered("n", 1, 998), "Working"]);
      assert.ok(await note.isHidden());

      await send("counter", "release");
      await shows(timeline, "Released");
      assert.equal((await steps()).length, 1000);
      assert.deepEqual(await steps(), ["Caller", ...numbered("n", 2, 998), "Working", "Completed"]);
      assert.ok(await note.isVisible());
      assert.equal(await page.locator(".artifact").count(), 998);
    });
  });

  test("the wire keeps 40 calls, and then drops the oldest", () =>
    visit("chat/talker", async (page) => {
      const kept = async () => (await wireCalls(page).allTextContents()).map((call) => /"(echo \d+)"/.exec(call)[1]);
      const message = page.getByLabel("Message");
      for (const [at, text] of numbered("echo ", 1, 41).entries()) {
        if (at === 40) assert.deepEqual(await kept(), numbered("echo ", 1, 40));
        await message.fill(text);
        await message.press("Enter");
        await page.locator(".wire li:last-child", { hasText: new RegExp(`events.*"${text}"`) }).waitFor();
      }
      assert.deepEqual(await kept(), numbered("echo ", 2, 41));
    }));

  test("the wire keeps a call's 50 events, and of more the first and last 25", () =>
    visit("chat/talker", async (page) => {
      /** Three events are not artifacts: the task, and two changes of state. */
      async function linesOf(events) {
        await say(page, `count ${events - 3}`);
        const call = wireCalls(page).filter({ hasText: `${events} events` });
        await call.waitFor();
        const lines = await call.locator(":scope > div .detail, :scope > p:not(:empty)").allTextContents();
        return lines.map((line) => line.replaceAll('"', ""));
      }
      const first = ["SUBMITTED", "WORKING", ...numbered("n", 1, 23)];
      assert.deepEqual(await linesOf(50), [...first, ...numbered("n", 24, 47), "COMPLETED"]);
      assert.deepEqual(await linesOf(51), [...first, "1 event left out", ...numbered("n", 25, 48), "COMPLETED"]);
    }));

  test("a reload brings back a context's 20 tasks, and of more the last 20", async () => {
    let task;
    for (const text of numbered("echo ", 1, 20)) task = await send("talker", text, {}, { contextId: task?.contextId });
    await visit(`chat/talker?task=${task.id}`, async (page) => {
      const answers = () => page.locator(".artifact .markdown").allTextContents();
      await reaches(page, "Completed");
      assert.deepEqual(await answers(), numbered("echo ", 1, 20));

      await say(page, "echo 21");
      await shows(wireCalls(page), "COMPLETED");
      assert.deepEqual(await answers(), numbered("echo ", 1, 21));
      await page.reload();
      await reaches(page, "Completed");
      assert.deepEqual(await answers(), numbered("echo ", 2, 21));
    });
  });
});
