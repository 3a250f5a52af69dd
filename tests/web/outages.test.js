// Programs that have paused, because something that they need is down.

import { test } from "node:test";
import { consoleOf, follow, lab, sees } from "./browser.js";

test("a paused program's reason is shown as it was written, until the pause ends", async () => {
  const reason = "<b>no</b> `database`";
  lab.hq.run(["queue", "create", "bills"]);
  await lab.hq.call("PUT", "/v1/outages/1", { program: "billing", queue: "bills", reason });
  await lab.hq.call("PUT", "/v1/outages/2", { program: "export", reason: "no `route`" });
  const page = await consoleOf(lab.hq);
  await sees(page, "billing has paused reading bills");
  await sees(page, reason);
  await sees(page, "is down: no `route`");
  await follow(page, "bills");
  await sees(page, "It waits for");
  await sees(page, reason);
  await lab.hq.call("DELETE", "/v1/outages/1");
  await page.getByText(reason).waitFor({ state: "detached" });
});
