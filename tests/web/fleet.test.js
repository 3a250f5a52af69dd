// The hub's view of its fleet.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  buttonNamed,
  consoleOf,
  depth,
  follow,
  lab,
  lacks,
  PHONE,
  press,
  question,
  screenshot,
  sees,
  settleNext,
} from "./browser.js";
import { scratchFolder, startProgram } from "./lab.js";

const names = (page) => page.locator("[data-column=Machine]");

/** Waits until the table has just these machines, in this order. */
async function lists(page, expected) {
  await names(page).nth(expected.length).waitFor({ state: "detached" });
  await names(page).last().getByText(expected.at(-1), { exact: true }).waitFor();
  assert.deepEqual(await names(page).allInnerTexts(), expected);
}

async function poisonAtShop() {
  lab.shop.run(["queue", "create", "prices"]);
  lab.shop.run(["send", "prices", "crate"]);
  await settleNext(lab.shop, "prices", "poison", "no such item");
}

test("the fleet's page has the worst first, and is searched and filtered by group", async () => {
  lab.hq.run(["invite", "--list", "-", "--out", scratchFolder()], "depot\noffice\n");
  lab.hq.run(["group", "set", "north", "depot", "shop"]);
  await poisonAtShop();
  const page = await consoleOf(lab.hq);
  await page.getByRole("link", { name: "1 machine reports poison" }).click();
  await lists(page, ["shop"]);
  await lacks(page, "no such item");
  await page.getByLabel("Search the fleet").fill("");
  await lists(page, ["shop", "depot", "office"]);
  await screenshot(page, "fleet");
  await press(page, "2 machines have not called yet");
  await lists(page, ["depot", "office"]);
  await page.getByLabel("Group").selectOption("north");
  await lists(page, ["depot"]);

  const phone = await consoleOf(lab.hq, PHONE);
  await press(phone, "Menu");
  await follow(phone, "Fleet");
  await sees(phone, "1 machine reports poison");
  assert.equal(await phone.evaluate(() => document.documentElement.scrollWidth), 375);
});

test("the overview of a large fleet fits one screen, and an outage is no alarm until it is late", async () => {
  const ships = Array.from({ length: 60 }, (_, index) => `ship${index}`);
  lab.hq.run(["invite", "--list", "-", "--out", scratchFolder()], ships.join("\n"));
  for (const ship of ships)
    await lab.hq.call("PUT", `/v1/peers/${ship}`, { address: "127.0.0.1:9" });
  await lab.hq.call("PUT", "/v1/groups/ships", { members: ships });
  lab.hq.run(["send", "--group", "ships", "prices", "waits"]);
  const page = await consoleOf(lab.hq);
  await sees(page, "60 messages waiting for 60 machines");
  await sees(page, "Nothing needs attention.");

  await lab.hq.call("PUT", "/v1/groups/ships/expected", { within: "1s" });
  await poisonAtShop();
  await sees(page, "60 machines have never called");
  await sees(page, "1 machine reports poison");
  await screenshot(page, "overview-of-a-fleet");
  assert.equal(await page.locator(".concerns li").count(), 3);
  const { y, height } = await page.locator(".tiles").boundingBox();
  assert.ok(y + height <= page.viewportSize().height, `the figures end at ${y + height}`);
});

test("a machine that is invited on the page takes orders, and a name is invited once", async (t) => {
  const page = await consoleOf(lab.hq);
  await follow(page, "Fleet");
  const inviteDepot = async () => {
    await press(page, "Invite a machine");
    await question(page).getByLabel("Name").first().fill("depot");
    await question(page).getByLabel("It takes orders").check();
    await press(page, "Save the invitation");
  };
  const [download] = await Promise.all([page.waitForEvent("download"), inviteDepot()]);
  assert.equal(download.suggestedFilename(), "depot.invitation");
  const serve = ["serve", "--data", scratchFolder(), "--listen", "127.0.0.1:0", "--http", "off"];
  const depot = [process.env.WAYPOST, ...serve, "--invite", await download.path()];
  await startProgram(t, depot, /linked to hq/);
  await sees(page.getByRole("row", { name: /depot/ }), "linked");
  assert.match(lab.hq.run(["--at", "depot", "queue", "create", "prices"]), /done/);

  await inviteDepot();
  await sees(question(page).getByRole("alert"), "depot");
});

test("a machine's page mends its poison, and keeps orders while the machine is off", async () => {
  await poisonAtShop();
  const page = await consoleOf(lab.hq);
  await follow(page, "Fleet");
  await names(page).getByRole("link", { name: "shop" }).click();
  await sees(page, "Prices;poison has 1 poison message");
  await screenshot(page, "machine");
  await press(page, "Resend poison");
  const orders = page.getByRole("region", { name: "Orders" });
  await sees(orders, "done");
  assert.equal(await depth(lab.shop, "prices"), 1);
  await press(page, "Terms");
  await question(page).getByLabel("Compress messages").check();
  await press(page, "Save");
  await press(page, "Move");
  await question(page).getByLabel("To").fill("missing");
  await press(question(page), "Move");
  await sees(orders, "failed");
  const overflow = (table) => table.parentElement.scrollWidth - table.parentElement.clientWidth;
  assert.equal(await orders.getByRole("table").evaluate(overflow), 0);
  assert.equal((await lab.shop.call("GET", "/v1/peers"))[0].own_terms.compress, true);
  await press(page, "Purge");
  await press(question(page), "Delete");
  await buttonNamed(page.getByRole("region", { name: "Queues" }), "Delete").waitFor();
  assert.equal(await depth(lab.shop, "prices"), 0);

  lab.tell("stop shop");
  await buttonNamed(page, "Ask again").waitFor({ state: "detached" });
  for (const name of ["<i>kept", "unwanted"]) {
    await press(page.getByRole("main"), "New queue");
    await page.getByLabel("Name", { exact: true }).fill(name);
    await press(page, "Create");
    await sees(orders, `create queue ${name}`);
  }
  await press(orders.getByRole("row", { name: /unwanted/ }), "Take back");
  await press(question(page), "Take back");
  await sees(orders, "cancelled");
  lab.tell("restart shop");
  await sees(page.getByRole("region", { name: "Queues" }), "<i>kept");
  await lacks(page.getByRole("region", { name: "Queues" }), "unwanted");
});
