// Two nodes in `waypost lab`, and a browser for their consoles.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const PROGRAM = process.env.WAYPOST;
const SCREENSHOTS = `${import.meta.dirname}/screenshots`;

const run = (words, input) =>
  execFileSync(PROGRAM, words, { input, encoding: "utf8", stdio: "pipe", timeout: 60_000 }).trim();

function node({ data, http }) {
  const call = async (method, path, json) => {
    const { token } = JSON.parse(readFileSync(`${data}/http.json`));
    const headers = { Authorization: `Bearer ${token}` };
    const response = await fetch(http + path, { method, headers, body: JSON.stringify(json) });
    const text = await response.text();
    if (!response.ok) throw new Error(text);
    return text && JSON.parse(text);
  };
  return { data, url: http, call, run: (words, input) => run(["--data", data, ...words], input) };
}

export async function startLab() {
  const child = spawn(PROGRAM, ["lab", "hq", "shop", "--json"], { stdio: ["pipe", "pipe", 2] });
  const [line] = await once(createInterface(child.stdout), "line");
  const { lab, nodes } = JSON.parse(line);
  return {
    hq: node(nodes.hq),
    shop: node(nodes.shop),
    tell: (command) => run(["lab", "--tell", lab, command]),
    async end() {
      child.kill();
      await once(child, "exit");
    },
  };
}

export function startBrowser() {
  const onPath = () => execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" });
  return chromium.launch({
    executablePath: process.env.CHROMIUM ?? onPath().trim(),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-first-run",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ],
  });
}

/** A fresh browser profile. `troubles` gathers script errors, CSP reports and outside requests. */
export async function openPage(browser, url, options) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
  const troubles = [];
  page.setDefaultTimeout(20_000);
  page.on("pageerror", (error) => troubles.push(error.stack));
  page.on("console", (note) => {
    const isRefusal = note.text().startsWith("Failed to load resource");
    if (note.type() === "error" && !isRefusal) troubles.push(note.text());
  });
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) troubles.push(request.url());
  });
  await page.goto(url);
  return { page, troubles };
}

export function screenshot(page, name) {
  mkdirSync(SCREENSHOTS, { recursive: true });
  return page.screenshot({ path: `${SCREENSHOTS}/${name}.png` });
}
