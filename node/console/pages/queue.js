// A private queue, one of its subqueues, or a system queue.

/** @import {Blocker, Outage, Page, Queue} from "../types.js" */
import { addressOf, call, countOf, queuePath, search } from "../api.js";
import { charts } from "../charts.js";
import { act, ask } from "../dialogs.js";
import { h, update } from "../dom.js";
import { counted, number, size } from "../format.js";
import { depthOf, live, pathsOf, queueOf } from "../live.js";
import {
  button,
  card,
  heading,
  inventory,
  linkButton,
  linkTo,
  notice,
  tiles,
  when,
} from "../parts.js";
import { Reading } from "../reading.js";
import { may, refusal } from "../rights.js";
import { findMessage } from "./find.js";
import { MessageList } from "./messages.js";
import { editQueue } from "./queue-form.js";
import { shortId } from "./search.js";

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
async function deleteQueue({ name }) {
  const isDone = await ask({
    title: `Delete the queue ${name}?`,
    stakes: () => inventory(pathsOf(name).map((queue) => ({ queue }))),
    content: h("p", {}, "It goes for good, with its subqueues and all their messages."),
    verb: "Delete queue",
    danger: true,
    async work() {
      const count = await countOf("DELETE", queuePath(name));
      return `Deleted the queue ${name} and ${counted(count, "message")}.`;
    },
  });
  if (isDone) location.hash = "#/";
}

/** @param {Queue} queue */
const release = ({ name }) =>
  ask({
    title: `Release ${name}?`,
    content: [
      h("p", {}, "Its leases end, a fault is lifted, and resting messages are tried now."),
      h("p", {}, "A message that a consumer is still working on may be processed twice."),
    ],
    verb: "Release",
    async work() {
      const count = await countOf("POST", `${queuePath(name)}/release`);
      return `Released ${counted(count, "message")} in ${name}.`;
    },
  });

/** @param {Blocker} blocker @param {boolean} mayOpen */
function blocker({ id, kind, error, consumer, until }, mayOpen) {
  const what = {
    fault: "failed every attempt, and stops the queue",
    leased: [`is held by ${consumer}; the lease ends `, when(until)],
    retrying: ["rests, and is tried again ", when(until)],
  }[kind];
  const link = mayOpen ? linkButton(shortId(id), () => act(() => findMessage(id))) : shortId(id);
  return h(
    "li",
    { class: kind === "fault" ? "bad" : "plain" },
    link,
    " ",
    what,
    error && h("p", { class: "verbatim" }, error),
  );
}

/** @param {Outage} outage */
const pausedConsumer = ({ program, reason, since }) =>
  h(
    "li",
    { class: "bad" },
    `${program} paused `,
    when(since),
    ", because something that it needs is down",
    reason && h("p", { class: "verbatim" }, reason),
  );

/** @param {Queue} queue */
const isHeldUp = ({ faulted, leased, retrying }) => faulted || leased + retrying > 0;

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
      may("send", name) &&
        h(
          "a",
          { class: "button", href: `#/send${search({ to })}` },
          queue.has_contract ? "Call" : "Send",
        ),
      may("manage", name) && [
        button("Settings", () => editQueue(queue)),
        isHeldUp(queue) && button("Release", () => release(queue)),
        button("Delete queue", () => deleteQueue(queue), "danger"),
      ],
    ),
    tiles([
      ["Ready", number(queue.ready)],
      ["Leased", number(queue.leased)],
      [faulted ? "Stopped" : "Held back", number(queue.held), faulted ? "bad" : "plain"],
      ["Idle consumers", number(queue.waiting_consumers)],
      ["Size", [size(queue.bytes), quota]],
    ]),
    charts({ queue: name }),
    queue.outages.length + blockers.length > 0 &&
      card(
        "It waits for",
        h(
          "ul",
          { class: "concerns" },
          queue.outages.map(pausedConsumer),
          blockers.map((it) => blocker(it, may("receive", name))),
        ),
      ),
  ];
}

/** @param {Queue} queue @param {string} path */
function tabs({ name }, path) {
  const paths = new Set([...pathsOf(name), path]);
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
  const show = () => {
    const queue = queueOf(path);
    list.element.hidden = !queue;
    if (!may("see", path))
      update(top, heading("Queue", title, ""), notice("plain", refusal("see", path)));
    else if (!queue) update(top, heading("Private queue", path, "There is no such queue."));
    else if (ownTitle) update(top, heading("System queue", title, note));
    else if (subqueue) update(top, heading("Subqueue", title, note), tabs(queue, path));
    else {
      const blockers = (isHeldUp(queue) && details.value?.blockers) || [];
      update(top, summary(queue, blockers), tabs(queue, path));
    }
  };
  /** Only a call for this one queue names its blockers. @type {Reading<Queue>} */
  const details = new Reading((signal) => call("GET", queuePath(path), { signal }), show);
  const refresh = () => {
    const queue = queueOf(path);
    show();
    if (queue) list.refresh();
    if (queue && !subqueue && isHeldUp(queue)) details.poll();
  };
  const element = h("div", { class: "page" }, top, list.element);
  return { title, element, refresh, close: () => list.close() };
}
