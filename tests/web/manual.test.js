// Runs the examples of docs/http-api.md as they are written.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { afterEach, beforeEach, test } from "node:test";
import { startLab } from "./lab.js";

const read = (page) => readFileSync(`${import.meta.dirname}/../../docs/${page}.md`, "utf8");
const MANUAL = read("http-api");
const blocks = (language) =>
  [...MANUAL.matchAll(new RegExp(`\`\`\`${language}\n(.*?)\`\`\``, "gs"))].map(([, code]) => code);

let lab;
beforeEach(async () => {
  lab = await startLab();
});
afterEach(() => lab.end());

/** After the manual's own set-up, with the test node's port. */
function run(command, code) {
  const setUp = blocks("sh")[0].replace("http://127.0.0.1:18011", lab.shop.url);
  const env = {
    ...process.env,
    PATH: `${dirname(process.env.WAYPOST)}:${process.env.PATH}`,
    WAYPOST_DATA: lab.shop.data,
    POWERSHELL_TELEMETRY_OPTOUT: "1",
    POWERSHELL_UPDATECHECK: "Off",
    no_proxy: "127.0.0.1",
  };
  const words = ["-ec", `{ ${setUp} } >/dev/null 2>&1; exec ${command} "$1"`, "example", code];
  return execFileSync("sh", words, { env, encoding: "utf8", timeout: 60_000 });
}

async function assertSettled(count) {
  const { messages, settled_total } = await lab.shop.call("GET", "/v1/queues/orders");
  assert.deepEqual([messages, settled_total], [0, count]);
}

test("curl", async () => {
  assert.match(run("sh -ec", blocks("sh")[1]), /"duplicate":false}40 crates\n$/);
  await assertSettled(1);
});

const hasPowerShell = !spawnSync("pwsh", ["--version"]).error;
test("PowerShell", { skip: !hasPowerShell && "pwsh is not installed" }, async () => {
  assert.equal(run("pwsh -NoProfile -Command", blocks("powershell")[0]), "40 crates\n");
  await assertSettled(1);
});

test("Python", async () => {
  lab.hq.run(["queue", "create", "invoices"]);
  assert.equal(run("python3 -c", blocks("python")[0]), "40 crates\n2 casks\n");
  await assertSettled(2);
  lab.tell("wait hq invoices 2");
  assert.equal(lab.hq.run(["peek", "invoices", "--all"]), "for 40 crates\nfor 2 casks");
});

test("the commit", async () => {
  lab.shop.run(["queue", "create", "audit"]);
  const commit = JSON.parse(blocks("json").find((code) => code.includes("settles")));
  const { ids } = await lab.shop.call("POST", "/v1/commits", { ...commit, mode: "each" });
  assert.equal(ids.filter(Boolean).length, 2);
});

test("the manual names every error code and every metric", async () => {
  const { components } = await lab.hq.call("GET", "/openapi.json");
  const headers = { Authorization: `Bearer ${lab.hq.run(["token", "create", "metrics"])}` };
  const metrics = await (await fetch(`${lab.hq.url}/metrics`, { headers })).text();
  const names = [...metrics.matchAll(/# TYPE waypost_(\w+) (\w+)/g)].map(([, name, type]) =>
    type === "counter" ? `${name}_total` : name,
  );
  assert.ok(names.includes("peer_up"));
  const lacks = (page) => (name) => !page.includes(`\`${name}\``);
  assert.deepEqual(components.schemas.ErrorCode.enum.filter(lacks(MANUAL)), []);
  assert.deepEqual(names.filter(lacks(read("monitoring"))), []);
});
