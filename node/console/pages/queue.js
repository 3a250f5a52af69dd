// A private queue, one of its subqueues, or a system queue.

/** @import {Blocker, Page, Queue} from "../types.js" */
import { addressOf, call, queuePath, search } from "../api.js";
import { charts } from "../charts.js";
import { ask } from "../dialogs.js";
import { h, update } from "../dom.js";
import { counted, number, size } from "../format.js";
import { depthOf, live, queueOf, sum } from "../live.js";
import { button, card, heading, linkTo, tiles, when } from "../parts.js";
import { findMessage } from "./message.js";
import { MessageList } from "./messages.js";
import { editQueue } from "./queue-form.js";

/** A title and a note for each subqueue that the node fills. @type {Map<string, string[]>} */
const SPECIAL = new Map([
  ["system$;deadletter", ["Dead letters", "Messages from this machine that were given up."]],
  ["system$;journal", ["Journal", "Copies of sent messages that asked for one."]],
  ["poison", ["", "Messages that failed every attempt."]],
  ["retry", ["", "Failed messages that rest until their next cycle."]],
  ["delayed", ["", "Messages whose delay has not passed."]],
  ["journal", ["", "Copies of settled messages."]],
]);

/** @param {Queue} queue */
async function deleteQueue({ name, messages, subqueues }) {
  const held = counted(messages + sum(subqueues, (subqueue) => subqueue.messages), "message");
  const isDone = await ask({
    title: `Delete the queue ${name}?`,
    content: h("p", {}, `It goes for good, with its subqueues and the ${held} in them.`),
    verb: "Delete queue",
    danger: true,
    work: () => call("DELETE", queuePath(name)).then(() => `Deleted the queue ${name}.`),
  });
  if (isDone) location.hash = "#/";
}

/** @param {Queue} queue */
const release = ({ name }) =>
  ask({
    title: `Release ${name}?`,
    content: h("p", {}, "Its leases end, a fault is lifted, and resting messages are tried now."),
    verb: "Release",
    work: () => call("POST", `${queuePath(name)}/release`).then(() => `Released ${name}.`),
  });

/** @param {Blocker} blocker */
function blocker({ id, kind, error, consumer, until }) {
  const what = {
    fault: "failed every attempt, and stops the queue",
    leased: [`is held by ${consumer}; the lease ends `, when(until)],
    retrying: ["rests, and is tried again ", when(until)],
  }[kind];
  const onclick = () => findMessage(id).catch(() => undefined);
  const link = h("button", { type: "button", class: "link", onclick }, `…${id.slice(-8)}`);
  return h(
    "li",
    { class: kind === "fault" ? "bad" : "plain" },
    link,
    " ",
    what,
    error && h("p", {}, error),
  );
}

/** @param {Queue} queue @param {Blocker[]} blockers */
function summary(queue, blockers) {
  const { name, settings, faulted } = queue;
  const to = addressOf(name, live.machine);
  const quota = settings.quota_bytes && h("small", {}, ` of ${size(settings.quota_bytes)}`);
  return [
    heading(
      "Private queue",
      name,
      [settings.label && `${settings.label} · `, to],
      h(
        "a",
        { class: "button", href: `#/send${search({ to })}` },
        queue.has_contract ? "Call" : "Send",
      ),
      button("Settings", () => editQueue(queue)),
      (faulted || queue.leased + queue.retrying > 0) && button("Release", () => release(queue)),
      button("Delete queue", () => deleteQueue(queue), "danger"),
    ),
    tiles([
      ["Ready", number(queue.ready)],
      ["Leased", number(queue.leased)],
      [faulted ? "Stopped" : "Held back", number(queue.held), faulted ? "bad" : "plain"],
      ["Idle consumers", number(queue.waiting_consumers)],
      ["Size", [size(queue.bytes), quota]],
    ]),
    charts({ queue: name }),
    blockers.length > 0 &&
      card("It waits for", h("ul", { class: "concerns" }, blockers.map(blocker))),
  ];
}

/** @param {Queue} queue @param {string} path */
function tabs({ name, subqueues }, path) {
  const paths = new Set([name, ...subqueues.map((it) => `${name};${it.name}`), path]);
  const links = [...paths].map((queue) => {
    const text = `${queue.slice(name.length) || "Queue"} (${number(depthOf({ queue }))})`;
    return h("a", { href: linkTo({ queue }), "aria-current": queue === path && "page" }, text);
  });
  return paths.size > 1 && h("div", { class: "segments" }, links);
}

/** @param {string} path @returns {Page} */
export function queuePage(path) {
  const [top, list] = [h("div", { class: "page" }), new MessageList({ queue: path })];
  const [, subqueue] = path.split(";");
  const [ownTitle, note] = (subqueue && (SPECIAL.get(path) ?? SPECIAL.get(subqueue))) || [];
  const title = ownTitle || path;
  /** @type {Blocker[]} */
  let blockers = [];
  /** Only a call for this one queue names them. @param {Queue} queue */
  const findBlockers = async ({ name, faulted, leased, retrying }) => {
    /** @type {Queue | false} */
    const shown = (faulted || leased + retrying > 0) && (await call("GET", queuePath(name)));
    blockers = shown ? shown.blockers : [];
  };
  const refresh = () => {
    const queue = queueOf(path);
    list.element.hidden = !queue;
    if (!queue) return update(top, heading("Private queue", path, "There is no such queue."));
    if (ownTitle) update(top, heading("System queue", title, note));
    else if (subqueue) update(top, heading("Subqueue", title, note), tabs(queue, path));
    else {
      update(top, summary(queue, blockers), tabs(queue, path));
      findBlockers(queue).catch(() => undefined);
    }
    list.refresh();
  };
  return { title, element: h("div", { class: "page" }, top, list.element), refresh };
}
