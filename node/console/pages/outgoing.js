// What waits for one machine, or for one queue on it, and why.

/** @import {Lane, Page} from "../types.js" */
import { addressOf, call, search } from "../api.js";
import { charts } from "../charts.js";
import { act } from "../dialogs.js";
import { h, update } from "../dom.js";
import { counted, size } from "../format.js";
import { lanesOf } from "../live.js";
import {
  button,
  facts,
  heading,
  laneBadge,
  linkTo,
  nameOf,
  prose,
  toneOf,
  when,
} from "../parts.js";
import { MessageList } from "./messages.js";

const USUAL_PRIORITY = 3;
const SHOWN_LANES = 50;

/** @param {Lane} lane */
function reason(lane) {
  const priority = lane.priority !== USUAL_PRIORITY && ` at priority ${lane.priority}`;
  const name = h("h2", {}, h("a", { href: linkTo(lane) }, lane.queue), priority);
  return h(
    "section",
    { class: `card reason ${toneOf(lane)}`, "data-key": `${lane.queue} ${lane.priority}` },
    h("div", { class: "actions" }, name, laneBadge(lane)),
    h("p", {}, prose(lane.reason)),
    facts([
      ["Waiting", `${counted(lane.messages, "message")}, ${size(lane.bytes)}`],
      ["Since", when(lane.since)],
      ["Next try", when(lane.next_try)],
      ["Oldest message", when(lane.oldest_at)],
      ["Last delivery", when(lane.last_progress)],
    ]),
  );
}

/** @param {string} host @param {string} [queue] @returns {Page} */
export function outgoingPage(host, queue) {
  const place = { host, queue };
  const [name, top, list] = [nameOf(place), h("div", { class: "page" }), new MessageList(place)];
  /** @type {(text: string, steer: string, done: string) => Element} */
  const steering = (text, steer, done) => {
    const path = `/v1/outgoing/${encodeURIComponent(host)}/${steer}`;
    const query = { queue: queue?.split(";")[0] };
    return button(text, () => act(() => call("POST", path, { query }).then(() => done)));
  };
  const refresh = () => {
    const lanes = lanesOf(place);
    const paused = lanes.filter(({ state }) => state === "paused").length;
    const to = queue && addressOf(queue, host);
    update(
      top,
      heading(
        queue ? "Outgoing queue" : "Outgoing queues",
        name,
        to,
        to && h("a", { class: "button", href: `#/send${search({ to })}` }, "Send"),
        (!paused || paused < lanes.length) && steering("Pause", "pause", `Paused ${name}.`),
        (paused > 0 || !lanes.length) && steering("Resume", "resume", `Resumed ${name}.`),
        steering("Retry now", "retry", `Trying ${host} now.`),
      ),
      lanes.slice(0, SHOWN_LANES).map(reason),
      !lanes.length && h("p", { class: "notice good" }, `Nothing waits for ${name}.`),
      charts(place),
    );
    list.refresh();
  };
  return { title: name, element: h("div", { class: "page" }, top, list.element), refresh };
}
