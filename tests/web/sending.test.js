// The send page, for any message.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  consoleOf,
  depth,
  follow,
  lab,
  ORDERS,
  pasteToken,
  press,
  screenshot,
  sees,
  toField,
  visit,
} from "./browser.js";

async function sendPage(node) {
  const page = await consoleOf(node);
  await follow(page, "Send a message");
  return page;
}

test("Enter in a field sends nothing, and a chosen file can be removed", async () => {
  lab.hq.run(["queue", "create", "orders"]);
  const page = await sendPage(lab.hq);
  await toField(page).fill("orders");
  await page.keyboard.press("Enter");
  await page.getByLabel("Label").press("Enter");
  await page.getByLabel("Body").fill("typed");
  const file = { name: "order.txt", mimeType: "text/plain", buffer: Buffer.from("from a file") };
  await page.getByLabel("Or a file").setInputFiles(file);
  await screenshot(page, "file");
  await press(page, "Send");
  await sees(page, "Stored on disk");
  await press(page, "Remove the file");
  await press(page, "Send");
  await sees(page.locator(".sent.good"), "it waits for a consumer");
  assert.equal(lab.hq.run(["peek", "orders", "--all"]), "from a file\ntyped");
});

test("a message that is left waiting says why, until it has left", async () => {
  const sender = await visit(lab.shop.url);
  await pasteToken(sender, lab.shop.run(["token", "create", "till", "--rights", "send"]));
  await follow(sender, "Send a message");
  const pages = [await sendPage(lab.shop), sender];
  for (const page of pages) {
    await toField(page).fill(ORDERS);
    await press(page, "Send");
  }
  for (const page of pages)
    await sees(page.locator(".sent.warn"), /Not yet delivered to hq.orders: .*queue/);
  await screenshot(pages[0], "left-waiting");
  lab.hq.run(["queue", "create", "orders"]);
  lab.shop.run(["outgoing", "retry", "hq"]);
  for (const page of pages) await page.locator(".sent.good").waitFor();
  assert.equal(await depth(lab.hq, "orders"), 2);
});

test("a delivered message is followed until its receiver has finished with it", async () => {
  lab.hq.run(["queue", "create", "orders"]);
  const page = await sendPage(lab.shop);
  await toField(page).fill(ORDERS);
  await press(page, "Send");
  await sees(page.locator(".sent.good"), /Delivered to hq.orders/);
  await page.locator(".sent").getByRole("button").first().click();
  await sees(page.getByRole("dialog"), /Stored in hq.orders/);
  await press(page.getByRole("dialog"), "Close");

  const outgoing = await consoleOf(lab.shop);
  await follow(outgoing, "orders");
  await sees(outgoing.locator(".reason"), /Stored there, not finished\s*1 message/);
  await screenshot(outgoing, "unfinished");
  lab.hq.run(["receive", "orders"]);
  await sees(outgoing.locator(".reason"), /Stored there, not finished\s*0 messages/);
  await sees(page, "It is no longer on this machine.");
});
