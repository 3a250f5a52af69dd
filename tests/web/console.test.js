import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { after, afterEach, before, beforeEach, test } from "node:test";
import { openPage, screenshot, startBrowser, startLab } from "./lab.js";

const ORDERS = "net.msmq://hq/private/orders";
const MARKUP = `<img src=x onerror='window.ran=1'><b id=injected>`;

let browser;
let lab;
let opened;

before(async () => {
  browser = await startBrowser();
});
after(() => browser.close());
beforeEach(async () => {
  [lab, opened] = [await startLab(), []];
});
afterEach(async () => {
  for (const { page } of opened) await page.close();
  await lab.end();
  assert.deepEqual(
    opened.flatMap(({ troubles }) => troubles),
    [],
  );
});

async function visit(url, options) {
  opened.push(await openPage(browser, url, options));
  return opened.at(-1).page;
}

const consoleOf = (node, options) => visit(node.run(["console", "--no-open"]), options);
const press = (within, name) => within.getByRole("button", { name, exact: true }).click();
const follow = (page, name) => page.getByRole("navigation").getByRole("link", { name }).click();
const sees = (within, text) => within.getByText(text).first().waitFor();
const question = (page) => page.locator("dialog.question");
const lines = (count) => Array.from({ length: count }, (_, index) => `m${index + 1}\n`).join("");
const depth = async (node, queue) => (await node.call("GET", `/v1/queues/${queue}`)).messages;

async function poison(node, queue, error) {
  const { messages } = await node.call("POST", `/v1/receive?queue=${queue}&wait=20s`);
  const settles = [{ lease: messages[0].lease, verdict: "poison", error }];
  await node.call("POST", "/v1/commits", { settles });
}

test("a backlog waits with its reason, drains, and a poison message is resent", async () => {
  let hq = await consoleOf(lab.hq);
  await sees(hq, "Nothing needs attention.");
  await screenshot(hq, "empty");
  await press(hq, "New queue");
  await hq.getByLabel("Name", { exact: true }).fill("Orders");
  await question(hq).getByText("Settings").click();
  await question(hq).getByLabel("Retries").fill("2");
  await question(hq).getByLabel("Quota").fill("1 GiB");
  await screenshot(hq, "new-queue");
  await press(hq, "Create");
  await hq.getByRole("heading", { name: "orders" }).waitFor();
  const { settings } = await lab.hq.call("GET", "/v1/queues/orders");
  assert.deepEqual(
    [settings.retries, settings.retry_cycles, settings.quota_bytes],
    [2, 2, 2 ** 30],
  );

  lab.tell("stop hq");
  await sees(hq, "The node does not answer.");
  const shop = await consoleOf(lab.shop);
  await follow(shop, "Send a message");
  await shop.getByLabel("To").first().fill(ORDERS);
  await shop.getByLabel("Label").fill("first order");
  await shop.getByLabel("Body").fill('{"item":"crate","id":9007199254740993}');
  await press(shop, "Send");
  await sees(shop, "Stored on disk");
  await screenshot(shop, "send");
  lab.shop.run(["send", ORDERS, "--lines"], lines(499));
  await follow(shop, "Overview");
  await sees(shop, "500 messages waiting for hq");
  await screenshot(shop, "overview");
  await shop.getByRole("link", { name: "500 messages waiting for hq" }).click();
  await sees(shop.locator(".reason"), "unreachable");
  const [{ reason }] = await lab.shop.call("GET", "/v1/outgoing");
  await sees(shop.locator(".reason"), reason.slice(0, 20));
  await sees(shop, "1–50 of 500");
  await screenshot(shop, "outgoing");

  await press(shop, "Pause");
  await sees(shop.locator(".reason"), "it is paused");
  lab.tell("restart hq");
  await press(shop, "Resume");
  await press(shop, "Retry now");
  await sees(shop, "nothing waits");
  await sees(shop, "No messages.");
  await sees(hq, "The sign-in has ended");
  await screenshot(hq, "sign-in");

  await poison(lab.hq, "orders", "no such item: crate");
  hq = await consoleOf(lab.hq, { colorScheme: "dark" });
  await hq.getByRole("link", { name: "1 poison message in orders" }).click();
  await sees(hq, "no such item: crate");
  await screenshot(hq, "poison");
  await press(hq, "first order");
  await sees(hq, '"id": 9007199254740993');
  await sees(hq.locator(".history"), "no such item: crate");
  await screenshot(hq, "message");
  await press(hq, "Resend");
  await press(question(hq), "Resend");
  await sees(hq, "Resent 1 message.");
  assert.equal(await depth(lab.hq, "orders"), 500);
  await follow(hq, "orders");
  await sees(hq, "1–50 of 500");
  await screenshot(hq, "queue");
  await follow(hq, "Peers");
  await sees(hq, "up · QUIC");
  await screenshot(hq, "peers");
});

test("destructive actions ask first, singly and in bulk", async () => {
  lab.hq.run(["queue", "create", "parked"]);
  lab.hq.run(["outgoing", "pause", "shop"]);
  lab.hq.run(["send", "net.msmq://shop/private/prices", "--lines"], lines(5));
  const page = await consoleOf(lab.hq);
  await follow(page, "prices");
  await press(page, "Purge all");
  await screenshot(page, "question");
  await page.keyboard.press("Enter");
  await question(page).waitFor({ state: "detached" });
  assert.equal((await lab.hq.call("GET", "/v1/status")).outgoing, 5);
  await press(page, "Purge all");
  await press(question(page), "Purge");
  await sees(page, "Purged 5 messages.");

  await follow(page, "Dead letters");
  const boxes = page.locator("tbody").getByRole("checkbox");
  await boxes.nth(0).check();
  await boxes.nth(2).check();
  await screenshot(page, "dead-letters");
  await press(page, "Move");
  await question(page).getByLabel("To").fill("missing");
  await press(question(page), "Move");
  await sees(question(page).getByRole("alert"), "missing");
  await question(page).getByLabel("To").fill("parked");
  await press(question(page), "Move");
  await sees(page, "Moved 2 messages.");
  assert.equal(lab.hq.run(["peek", "parked", "--all"]), "m1\nm3");
  await press(page, "Resend all");
  await press(question(page), "Resend");
  await sees(page, "Resent 3 messages.");

  await follow(page, "prices");
  await press(page, "Redirect all");
  await question(page).getByLabel("To machine").fill("localhost");
  lab.hq.run(["queue", "create", "prices"]);
  await press(question(page), "Redirect");
  await sees(page, "Redirected 3 messages.");
  assert.equal(await depth(lab.hq, "prices"), 3);

  await follow(page, "parked");
  await press(page, "Settings");
  await question(page).getByLabel("Machines that may read").fill("shop");
  lab.hq.run(["queue", "set", "parked", "--retries", "9"]);
  await press(page, "Save");
  await sees(page, "Saved the settings");
  const { settings } = await lab.hq.call("GET", "/v1/queues/parked");
  assert.deepEqual([settings.allow_read, settings.retries], [{ only: ["shop"] }, 9]);
  await press(page, "Delete queue");
  await sees(question(page), "the 2 messages");
  await press(question(page), "Delete queue");
  await sees(page, "Deleted the queue parked.");
  await assert.rejects(depth(lab.hq, "parked"), /queue_not_found/);
});

test("a stopped queue names its cause and is released, and a peer is shut out", async () => {
  const policy = ["--on-error", "fault", "--retries", "0", "--retry-cycles", "0"];
  lab.hq.run(["queue", "create", "orders", ...policy]);
  lab.hq.run(["send", "orders", "--lines"], lines(3));
  const { messages } = await lab.hq.call("POST", "/v1/receive?queue=orders");
  await lab.hq.call("POST", `/v1/settle?lease=${messages[0].lease}&verdict=fail&error=no+stock`);
  const page = await consoleOf(lab.hq);
  await sees(page, "orders is stopped");
  assert.equal(await page.locator(".concerns li").count(), 1);
  await page.getByRole("link", { name: "orders is stopped" }).click();
  await sees(page.getByRole("region", { name: "It waits for" }), "no stock");
  await screenshot(page, "stopped");
  await press(page, "Release");
  await press(question(page), "Release");
  await sees(page, "Released orders.");
  assert.equal((await lab.hq.call("GET", "/v1/queues/orders")).faulted, false);

  await follow(page, "Peers");
  await press(page, "Block");
  await press(question(page), "Block");
  await sees(page, "Blocked shop.");
  assert.equal((await lab.hq.call("GET", "/v1/peers"))[0].blocked, true);
  await press(page, "Unblock");
  await sees(page, "up · QUIC");
});

test("a long queue is paged, jumped through and searched", async () => {
  const count = Number(process.env.LONG_QUEUE ?? 20_000);
  lab.hq.run(["queue", "create", "long"]);
  lab.hq.run(["send", "long", "--lines"], lines(count));
  const id = lab.hq.run(["send", "long", "the last", "--label", "needle"]);
  const page = await consoleOf(lab.hq);
  const body = (text) => page.getByRole("cell", { name: text, exact: true }).waitFor();
  await follow(page, "long");
  await press(page, "Next");
  await body("m51");
  await body("m100");
  await press(page, "Previous");
  await body("m1");
  await page.getByLabel("Message number").fill(String(count));
  await press(page, "Jump to number");
  await body(`m${count}`);
  assert.equal(await page.locator("tbody tr").count(), 2);
  await page.getByRole("searchbox", { name: "Search" }).fill("need");
  await page.keyboard.press("Enter");
  await page.getByRole("cell", { name: `m${count}`, exact: true }).waitFor({ state: "detached" });
  await body("the last");
  assert.equal(await page.getByRole("button", { name: "Delete all" }).count(), 0);
  await page.getByLabel("Message id").fill(id);
  await page.keyboard.press("Enter");
  await sees(page.getByRole("dialog"), "it waits for a consumer");
});

test("names, labels, headers, errors and bodies stay text", async () => {
  const name = MARKUP.toLowerCase();
  for (const queue of [name, ".."]) {
    await lab.hq.call("POST", "/v1/queues", { name: queue, settings: { label: MARKUP } });
  }
  const xml = `<!DOCTYPE a [<!ENTITY x "y">]><a><b>&x;</b><script>window.ran=1</script></a>`;
  const messages = [
    { label: MARKUP, headers: { [MARKUP]: MARKUP }, body: xml },
    { label: "bytes", body_base64: "AP8Q" },
  ];
  await lab.hq.call("POST", "/v1/commits", { to: name, messages });
  await poison(lab.hq, encodeURIComponent(name), MARKUP);
  const page = await consoleOf(lab.hq);
  await page.getByRole("link", { name: `1 poison message in ${name}` }).click();
  await press(page, MARKUP);
  await sees(page, "Headers");
  assert.match(await page.locator("pre").innerText(), /<a>\n {2}<b>&x;<\/b>\n {2}<script>/);
  await screenshot(page, "markup");
  await press(page, "Text");
  assert.equal(await page.locator("pre").innerText(), xml);
  assert.equal(await page.locator("#injected, main img, nav img, dialog img").count(), 0);
  assert.equal(await page.evaluate(() => window.ran), undefined);
  await page.keyboard.press("Escape");
  await follow(page, name);
  await press(page, "bytes");
  await sees(page, "00 ff 10");
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download")]);
  assert.deepEqual([...readFileSync(await download.path())], [0, 255, 16]);
  await page.keyboard.press("Escape");
  await follow(page, "..");
  await press(page, "Delete queue");
  await press(question(page), "Delete queue");
  await sees(page, "Deleted the queue ..");
});

test("a contract on another machine gives a form for each operation", async () => {
  const manual = readFileSync(`${import.meta.dirname}/../../docs/contracts.md`, "utf8");
  const contract = JSON.parse(/```json\n(.*?)```/s.exec(manual)[1]);
  const id = { name: "id", required: true, schema: { type: "integer", format: "uint64" } };
  contract.operations.push({ name: "cancel", arguments: [id] });
  lab.hq.run(["queue", "create", "orders"]);
  await lab.hq.call("PUT", "/v1/contract?queue=orders", contract);
  const page = await consoleOf(lab.shop, { timezoneId: "Europe/Oslo" });
  await follow(page, "Send a message");
  await page.getByLabel("To").first().fill(ORDERS);
  await page.keyboard.press("Tab");
  await page.getByLabel("Operation of Orders").selectOption("place_order");
  await page.getByLabel(/^item/).fill("crate");
  await page.getByLabel(/^count/).fill("40");
  await page.getByLabel(/^due/).fill("2030-01-31T12:00");
  await press(page, "Send");
  await sees(page, "Stored on disk");
  await screenshot(page, "call");
  await page.getByLabel("Operation of Orders").selectOption("cancel");
  await page.getByLabel(/^id/).fill("18446744073709551615");
  await press(page, "Send");
  lab.tell("wait hq orders 2");
  const { messages } = await lab.hq.call("GET", "/v1/messages?queue=orders");
  assert.deepEqual(
    messages.map(({ label, body }) => `${label} ${body}`),
    [
      'place_order {"line":{"item":"crate","count":40},"due":"2030-01-31T11:00:00.000Z"}',
      'cancel {"id":18446744073709551615}',
    ],
  );
});

test("the keyboard is enough, and a narrow screen holds every page", async () => {
  const page = await consoleOf(lab.hq, { viewport: { width: 375, height: 740 } });
  const reach = async (name) => {
    for (let presses = 0; presses < 40; presses++) {
      await page.keyboard.press("Tab");
      if ((await page.evaluate(() => document.activeElement.textContent)) === name) return;
    }
    assert.fail(`Tab does not reach ${name}`);
  };
  await sees(page, "no queues yet");
  await reach("Create a queue");
  await page.waitForResponse("**/v1/outgoing");
  await page.keyboard.press("Enter");
  await page.keyboard.type("a-queue-with-a-name-that-is-far-wider-than-a-telephone\n");
  await sees(page, "Created the queue");
  const [{ name }] = await lab.hq.call("GET", "/v1/queues");
  lab.hq.run(["send", name, "x".repeat(500), "--label", "y".repeat(200)]);
  lab.hq.run(["send", "net.msmq://shop/private/missing", "waits"]);
  for (const [index, link] of ["Overview", "Send a message", "Peers", "missing", name].entries()) {
    await press(page, "Menu");
    await follow(page, link);
    await page.waitForResponse("**/v1/outgoing");
    await screenshot(page, `narrow-${index}`);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, link);
  }
  await reach("y".repeat(200));
  await page.keyboard.press("Enter");
  await sees(page, "History");
  await screenshot(page, "narrow-message");
});

test("a link signs in once, and a pasted token shows only its queues", async () => {
  for (const queue of ["mine", "theirs"]) lab.hq.run(["queue", "create", queue]);
  const link = lab.hq.run(["console", "--no-open"]);
  await sees(await visit(link), "theirs");
  const page = await visit(link);
  await sees(page, "this sign-in link was used");
  await page.getByLabel("Token").fill(lab.hq.run(["token", "create", "t", "--queues", "mine"]));
  await press(page, "Sign in");
  await sees(page, "mine");
  assert.equal(await page.getByText("theirs").count(), 0);
  lab.hq.run(["token", "revoke", "t"]);
  await sees(page, "The sign-in has ended");
});

test("another site in the operator's browser can do nothing", async () => {
  lab.hq.run(["queue", "create", "orders"]);
  const site = createServer((_, response) => response.end("another site")).listen(0, "127.0.0.1");
  await once(site, "listening");
  site.unref();
  const page = await consoleOf(lab.hq);
  await sees(page, "Nothing needs attention.");
  await page.goto(`http://127.0.0.1:${site.address().port}`);
  const token = lab.hq.run(["token", "create", "leaked"]);
  const outcomes = await page.evaluate(
    async ([url, token]) => {
      const attempts = [
        { mode: "no-cors", credentials: "include" },
        { headers: { Authorization: `Bearer ${token}` } },
      ].map((options) => fetch(`${url}/v1/messages?to=orders`, { method: "POST", ...options }));
      const frame = Object.assign(document.createElement("iframe"), { src: url });
      await new Promise((onload) => document.body.append(Object.assign(frame, { onload })));
      return (await Promise.allSettled(attempts)).map(({ status }) => status);
    },
    [lab.hq.url, token],
  );
  assert.deepEqual(outcomes, ["fulfilled", "rejected"]);
  assert.equal(await depth(lab.hq, "orders"), 0);
  assert.ok(opened[0].troubles.splice(0).some((trouble) => trouble.includes("frame-ancestors")));
  site.closeAllConnections();
});
