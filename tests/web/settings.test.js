// The forms for a queue's settings and for peers.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import {
  confirm,
  consoleOf,
  follow,
  lab,
  PHONE,
  press,
  question,
  screenshot,
  sees,
} from "./browser.js";
import { scratchFolder, startNode } from "./lab.js";

test("an access list takes the words of the command line, and a count takes no comma", async () => {
  lab.hq.run(["queue", "create", "orders"]);
  const page = await consoleOf(lab.hq);
  await follow(page, "orders");
  await press(page, "Settings");
  const save = async (values) => {
    for (const [label, value] of Object.entries(values)) await page.getByLabel(label).fill(value);
    await press(page, "Save");
  };
  await save({ Retries: "1,5" });
  await sees(question(page), '"1,5" is not a whole number');
  await save({ Retries: "1", "Machines that may read": "shop, all" });
  await sees(question(page), '"all" cannot stand beside other names');
  await save({ "Machines that may read": " All ", "Machines that may send": "none" });
  await sees(page, "Saved the settings");
  const { settings } = await lab.hq.call("GET", "/v1/queues/orders");
  assert.deepEqual([settings.allow_read, settings.allow_send], ["all", { only: [] }]);
});

test("a queue that is declared in the settings file says where to change it", async (t) => {
  const data = scratchFolder();
  writeFileSync(
    `${data}/waypost.toml`,
    '[http]\nlisten = "127.0.0.1:0"\n[queues.orders]\nretries = 3\n',
  );
  const node = await startNode(t, data);
  const page = await consoleOf(node);
  await follow(page, "orders");
  await press(page, "Settings");
  await page.getByLabel("Retries").fill("4");
  await press(page, "Save");
  await sees(question(page).getByRole("alert"), "waypost.toml");
  await screenshot(page, "declared");
  assert.equal((await node.call("GET", "/v1/queues/orders")).settings.retries, 3);
});

async function otherAddressOfShop() {
  lab.shop.run(["ping", "hq"]);
  const [{ remote }] = await lab.hq.call("GET", "/v1/peers");
  return remote.replace(/.*:/, "localhost:");
}

test("a peer's new address shows while its link is up, and a peer is blocked and removed", async () => {
  const address = await otherAddressOfShop();
  const page = await consoleOf(lab.hq);
  await follow(page, "Peers");
  await confirm(page, "Block");
  await sees(page, "Blocked shop.");
  assert.equal((await lab.hq.call("GET", "/v1/peers"))[0].blocked, true);
  await press(page, "Unblock");
  await sees(page, "up · QUIC");
  await press(page, "Address");
  await question(page)
    .getByLabel(/^Address/)
    .fill(address);
  await press(page, "Save");
  await sees(page.locator(".address"), address);

  await lab.hq.call("PUT", "/v1/peers/kiosk", { address });
  await press(page.getByRole("row", { name: "kiosk" }), "Remove");
  await press(question(page), "Remove");
  await sees(page, "Removed kiosk.");
  assert.deepEqual(
    (await lab.hq.call("GET", "/v1/peers")).map(({ name }) => name),
    ["shop"],
  );
});

test("a link's terms are set and taken back, and its bytes are shown", async () => {
  lab.shop.run(["ping", "hq"]);
  const page = await consoleOf(lab.hq);
  await follow(page, "Peers");
  await sees(page, /KiB sent, .* received/);
  await press(page, "Terms");
  await question(page)
    .getByLabel(/^Metered/)
    .check();
  const rate = question(page).getByLabel(/^Rate cap/);
  await rate.fill("8kB/s");
  await press(page, "Save");
  await sees(page, "metered · up to 64kbit/s");
  await press(page, "Terms");
  await rate.fill("");
  await press(page, "Save");
  await question(page).waitFor({ state: "detached" });
  const [{ own_terms }] = await lab.hq.call("GET", "/v1/peers");
  assert.deepEqual(own_terms, { metered: true, compress: false, rate: null, min_priority: null });
});

test("a phone shows each peer's address and buttons without scrolling sideways", async () => {
  const address = await otherAddressOfShop();
  await lab.hq.call("PUT", "/v1/peers/warehouse-north-loading-dock-7", { address });
  const page = await consoleOf(lab.hq, PHONE);
  await press(page, "Menu");
  await follow(page, "Peers");
  await sees(page, address);
  await screenshot(page, "narrow-peers");
  const parts = await page.locator("main td button, main .address, main .badge").all();
  assert.equal(parts.length, 12);
  for (const part of parts) {
    const { x, width } = await part.boundingBox();
    assert.ok(x >= 0 && x + width <= PHONE.viewport.width, await part.innerText());
  }
});
