// Apart from the Rust tests, because it takes as long as the node's patience: half a minute.

import assert from "node:assert/strict";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { startLab } from "./lab.js";

test("slow and idle connections are ended, and a long poll is not", {
  timeout: 90_000,
}, async (t) => {
  const lab = await startLab();
  t.after(() => lab.end());
  lab.hq.run(["queue", "create", "orders"]);
  const headers = `Host: x\r\nAuthorization: Bearer ${lab.hq.run(["token", "create", "t"])}\r\n`;
  /** Sends a beginning, then `drip` every 4 seconds, and gives all that the node answers. */
  const stall = (beginning, drip) => {
    const socket = connect(new URL(lab.hq.url).port, "127.0.0.1");
    socket.write(beginning);
    const timer = drip && setInterval(() => socket.write(drip), 4000);
    return text(socket).finally(() => clearInterval(timer));
  };
  const poll = lab.hq.call("POST", "/v1/receive?queue=orders&wait=80s");
  const [silent, head, body, idle] = await Promise.all([
    stall(""),
    stall("GET /healthz HTTP/1.1\r\n", "X: y\r\n"),
    stall(`POST /v1/messages?to=orders HTTP/1.1\r\n${headers}Content-Length: 999\r\n\r\n`, "x"),
    stall(`GET /v1/whoami HTTP/1.1\r\n${headers}\r\n`),
  ]);
  assert.doesNotMatch(silent + head, /200 OK/);
  assert.match(body, /408 Request Timeout.*too slowly/s);
  assert.match(idle, /200 OK/);
  lab.hq.run(["send", "orders", "at last"]);
  assert.equal((await poll).messages[0].body, "at last");
});
