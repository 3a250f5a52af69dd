// What waits for one machine, or for one queue on it, and why.

/** @import {Copies, Lane, Page} from "../types.js" */
import { addressOf, call, search } from "../api.js";
import { charts } from "../charts.js";
import { act } from "../dialogs.js";
import { h, update } from "../dom.js";
import { counted, size } from "../format.js";
import { lanesOf, live } from "../live.js";
import {
  button,
  facts,
  heading,
  laneBadge,
  linkTo,
  nameOf,
  notice,
  prose,
  toneOf,
  when,
} from "../parts.js";
import { may, refusal } from "../rights.js";
import { MessageList } from "./messages.js";

const USUAL_PRIORITY = 3;
const SHOWN_LANES = 50;

/** @param {{sent_bytes: number, total_bytes: number}} transfer */
function progress({ sent_bytes: value, total_bytes: max }) {
  const bar = h("progress", { value: String(value), max: String(max) });
  return h("label", {}, bar, ` ${size(value)} of ${size(max)} sent`);
}

/** What the other machine has stored and not finished with. @param {Copies} copies */
function unfinished({ kept, kept_bytes, oldest_kept_at, unprotected }) {
  return facts([
    ["Stored there, not finished", counted(kept + unprotected, "message")],
    ["Kept here", `${counted(kept, "message")}, ${size(kept_bytes)}`],
    ["Oldest kept", when(oldest_kept_at)],
    ["Unprotected", counted(unprotected, "message")],
  ]);
}

/** @param {Lane} lane */
function reason(lane) {
  const priority = lane.priority !== USUAL_PRIORITY && ` at priority ${lane.priority}`;
  const name = h("h2", {}, h("a", { href: linkTo(lane) }, lane.queue), priority);
  return h(
    "section",
    { class: `card reason ${toneOf(lane)}`, "data-key": `${lane.queue} ${lane.priority}` },
    h("div", { class: "actions" }, name, laneBadge(lane)),
    h("p", {}, prose(lane.reason)),
    lane.transfer && progress(lane.transfer),
    facts([
      ["Waiting", `${counted(lane.messages, "message")}, ${size(lane.bytes)}`],
      [
        "Since",
        lane.kind === "paused" && !lane.since ? "before the node started" : when(lane.since),
      ],
      ["Next try", when(lane.next_try)],
      ["Oldest message", when(lane.oldest_at)],
      ["Last delivery", when(lane.last_progress)],
    ]),
    lane.copies && unfinished(lane.copies),
  );
}

/**
 * Pause and Resume each keep their own place, so that a second click cannot undo the first.
 * @param {string} host @param {string} [queue]
 */
function steering(host, queue) {
  const [name, lanes] = [nameOf({ host, queue }), lanesOf({ host, queue })];
  const paused = lanes.filter(({ kind }) => kind === "paused").length;
  /** @type {(text: string, steer: string, done: string, disabled?: boolean) => Element} */
  const control = (text, steer, done, disabled = false) => {
    const path = `/v1/outgoing/${encodeURIComponent(host)}/${steer}`;
    const query = { queue: queue?.split(";")[0] };
    const work = () => act(() => call("POST", path, { query }).then(() => done));
    return Object.assign(button(text, work), { disabled });
  };
  return [
    control("Pause", "pause", `Paused ${name}.`, paused > 0 && paused === lanes.length),
    control("Resume", "resume", `Resumed ${name}.`, paused === 0 && lanes.length > 0),
    control("Retry now", "retry", `Trying ${host} now.`),
  ];
}

/** @param {string} host @param {string} [queue] @returns {Page} */
export function outgoingPage(host, queue) {
  const place = { host, queue };
  const [name, top, list] = [nameOf(place), h("div", { class: "page" }), new MessageList(place)];
  const [seesAll, to] = [may("see", queue), queue && addressOf(queue, host)];
  const seesNone = Boolean(queue) && !seesAll;
  list.element.hidden = seesNone;
  const refresh = () => {
    const lanes = lanesOf(place);
    const send = to && h("a", { class: "button", href: `#/send${search({ to })}` }, "Send");
    update(
      top,
      heading(
        queue ? "Outgoing queue" : "Outgoing queues",
        name,
        to,
        may("send", queue) && send,
        may("manage", queue) && steering(host, queue),
      ),
      !seesAll &&
        notice("plain", refusal("see", `${queue ? "what" : "all that"} waits for ${name}`)),
      lanes.slice(0, SHOWN_LANES).map(reason),
      seesAll &&
        !lanes.length &&
        !live.failure &&
        h("p", { class: "notice good" }, `Nothing waits for ${name}.`),
      !seesNone && charts(place),
    );
    list.refresh();
  };
  const element = h("div", { class: "page" }, top, list.element);
  return { title: name, element, refresh, close: () => list.close() };
}
