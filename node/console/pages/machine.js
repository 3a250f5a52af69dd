// One machine of the fleet: its latest report, what it holds now, and the orders for it.

/** @import {Tone} from "../parts.js" */
/** @import {Lane, Machine, Order, Page, PeerLink, Queue, Status} from "../types.js" */
import { addressOf, call, partsOf, reasonOf } from "../api.js";
import { act, ask } from "../dialogs.js";
import { h, update } from "../dom.js";
import { capitalized, number, size, words } from "../format.js";
import { live } from "../live.js";
import {
  badge,
  button,
  card,
  facts,
  heading,
  input,
  laneBadge,
  nothing,
  notice,
  prose,
  table,
  tiles,
  when,
} from "../parts.js";
import { may, refusal } from "../rights.js";
import { figure, stateBadge } from "./fleet.js";
import { askForQueue, askForSettings } from "./queue-form.js";
import { askForTerms } from "./terms.js";

const SHOWN = 100;
/** @type {Record<string, Tone>} */
const ORDER_TONES = { done: "good", failed: "bad", unknown: "bad", expired: "warn" };
const SPARES = "Messages that arrive after this order are left alone.";

/** @param {string} machine */
const pathOf = (machine) => `/v1/fleet/${encodeURIComponent(machine)}`;

/** @param {Order} order */
const isOpen = ({ machines }) => machines.some(({ state }) => ["waiting", "sent"].includes(state));

/** @param {string} machine @param {object} action */
async function give(machine, action) {
  /** @type {Order} */
  const order = await call("POST", "/v1/orders", { json: { machine, action } });
  return `Gave order ${order.id}: ${order.action}.`;
}

/** A button that gives an order. @param {string} machine @param {string} verb @param {object} action */
const ordering = (machine, verb, action) => button(verb, () => act(() => give(machine, action)));

/** One that asks first. @param {string} machine @param {string} verb @param {string} what @param {object} action */
function destroying(machine, verb, what, action) {
  const question = { title: `Delete ${what} on ${machine}?`, verb: "Delete", danger: true };
  const work = () => give(machine, action);
  return button(verb, () => ask({ ...question, content: h("p", {}, SPARES), work }), "danger");
}

/** @param {string} queue @param {string} action */
const transfer = (queue, action) => ({ transfer: { queue: addressOf(queue), all: true, action } });

/** @param {string} machine @param {string} path A subqueue. @param {string} what */
const mending = (machine, path, what) => [
  ordering(machine, `Resend ${what}`, transfer(path, "resend")),
  destroying(machine, `Delete ${what}`, `all of ${path}`, transfer(path, "discard")),
];

/** @param {string} machine @param {string} path A queue or subqueue. */
const move = (machine, path) =>
  ask({
    title: `Move the messages in ${path} on ${machine}`,
    content: input("To", { name: "to", required: true }, `A queue or subqueue on ${machine}.`),
    verb: "Move",
    work(fields) {
      const all = transfer(path, "move").transfer;
      return give(machine, { transfer: { ...all, to: addressOf(fields("to")) } });
    },
  });

/** The terms that the machine has set for its link to this one. @param {string} machine */
const editTermsThere = (machine) =>
  act(async () => {
    const links = /** @type {PeerLink[]} */ (await call("GET", `${pathOf(machine)}/peers`));
    const link = links.find(({ name }) => name === live.machine);
    if (!link) throw new Error(`${machine} does not list this machine.`);
    askForTerms(link, (terms) => give(machine, { set_terms: { peer: link.name, terms } }));
    return "";
  });

/** @param {string} machine @param {Queue} queue */
function queueActions(machine, queue) {
  const { name, poison, faulted, leased, retrying, messages } = queue;
  const edit = () => askForSettings(queue, (change_queue) => give(machine, { change_queue }));
  return h(
    "div",
    { class: "actions" },
    poison > 0 && mending(machine, `${name};poison`, "poison"),
    (faulted || leased + retrying > 0) && ordering(machine, "Release", { release_queue: name }),
    button("Settings", edit),
    messages > 0 && button("Move", () => move(machine, name)),
    messages > 0
      ? destroying(machine, "Purge", `the messages in ${name}`, transfer(name, "discard"))
      : destroying(machine, "Delete", `the queue ${name} with its subqueues`, {
          delete_queue: name,
        }),
  );
}

/** @param {string} machine @param {Lane} lane */
function laneActions(machine, { host, queue, state }) {
  const steers = state === "paused" ? ["resume"] : ["retry", "pause"];
  const buttons = steers.map((steer) =>
    ordering(machine, capitalized(steer), { steer: { host, queue, steer } }),
  );
  const source = { outgoing: host, queue: addressOf(queue) };
  const purge = { transfer: { ...source, all: true, action: "discard" } };
  const what = `the messages that wait for ${host}/${queue}`;
  return h("div", { class: "actions" }, buttons, destroying(machine, "Purge", what, purge));
}

/** What a linked machine has answered. @typedef {{status: Status, queues: Queue[], lanes: Lane[]}} Findings */

/** @param {string} machine @returns {Promise<Findings>} */
async function inspect(machine) {
  /** @type {[Status, Queue[], Lane[]]} */
  const [status, queues, lanes] = await Promise.all([
    /** @type {Promise<Status>} */ (call("GET", `${pathOf(machine)}/status`)),
    /** @type {Promise<Queue[]>} */ (call("GET", `${pathOf(machine)}/queues`)),
    /** @type {Promise<Lane[]>} */ (call("GET", `${pathOf(machine)}/outgoing`)),
  ]);
  const waiting = lanes.filter(({ state }) => state !== "idle");
  return {
    status,
    queues: queues.filter(({ name }) => name !== "system$"),
    lanes: waiting.map((lane) => ({ ...lane, ...partsOf(lane.to) })),
  };
}

/** @param {string} machine @param {Findings} findings */
function details(machine, { status, queues, lanes }) {
  const texts = [...status.incidents.map(({ text }) => text), ...status.problems];
  const problems = texts.map((text) => h("li", { class: "bad" }, prose(capitalized(text))));
  const latest = status.incidents
    .map(({ at }) => at)
    .sort()
    .at(-1);
  const remedies = [
    latest && ordering(machine, "Dismiss incidents", { dismiss_incidents: latest }),
    Boolean(status.problem_counts.dead_letters) &&
      mending(machine, "system$;deadletter", "dead letters"),
  ];
  const worstFirst = queues.toSorted((a, b) => b.poison - a.poison || b.messages - a.messages);
  return [
    problems.length > 0 &&
      card(
        "Problems",
        h("ul", { class: "concerns" }, problems),
        h("div", { class: "actions" }, remedies),
      ),
    card(
      "Queues",
      queues.length
        ? table(worstFirst.slice(0, SHOWN), ({ name }) => name, [
            ["Queue", ({ name }) => name, "text"],
            ["Messages", ({ messages }) => number(messages), "number"],
            ["Poison", ({ poison }) => number(poison), "number"],
            ["Actions", (queue) => queueActions(machine, queue), "number"],
          ])
        : nothing("It has no queues."),
      queues.length > SHOWN && nothing(`${number(queues.length - SHOWN)} more.`),
    ),
    lanes.length > 0 &&
      card(
        "Outgoing",
        table(lanes.slice(0, SHOWN), ({ to, priority }) => `${to} ${priority}`, [
          ["To", ({ host, queue }) => `${host}/${queue}`, "text"],
          ["State", laneBadge],
          ["Messages", ({ messages }) => number(messages), "number"],
          ["Actions", (lane) => laneActions(machine, lane), "number"],
        ]),
      ),
  ];
}

/** @param {Order[]} orders Each with only this machine's part. */
function orderTable(orders) {
  /** @param {Order} order */
  const answer = ({ machines }) =>
    machines.map(({ state, error }) => [
      badge(state, ORDER_TONES[state] ?? "plain"),
      error && h("small", {}, prose(error)),
    ]);
  /** @param {Order} order */
  const cancel = ({ id, action }) =>
    ask({
      title: `Take back order ${id}?`,
      content: h("p", {}, `No machine that has not begun it will ${action}.`),
      verb: "Take back",
      work: () => call("POST", `/v1/orders/${id}/cancel`).then(() => `Took back order ${id}.`),
    });
  /** @param {Order} order */
  const actions = (order) =>
    may("manage") && isOpen(order) && button("Take back", () => cancel(order));
  return table(orders.slice(0, SHOWN), ({ id }) => String(id), [
    ["Order", ({ id, action }) => `${id}: ${action}`, "text"],
    ["Answer", answer, "prose"],
    ["Given", ({ given_at }) => when(given_at), "wide"],
    ["By", ({ by }) => by, "wide"],
    ["Actions", actions, "number"],
  ]);
}

/** @param {Machine} machine */
const expect = ({ name, expected_within }) =>
  ask({
    title: `How long may ${name} be away?`,
    content: input(
      "Expected within",
      { name: "within", value: expected_within },
      "Such as 12h or 3d. If it is empty, its groups' time counts, or else an hour.",
    ),
    verb: "Save",
    async work(fields) {
      await call("PUT", `${pathOf(name)}/expected`, { json: { within: fields("within") || null } });
      return `Saved the expected time of ${name}.`;
    },
  });

/** @param {Machine} machine */
const report = (machine) => [
  tiles([
    ["Queued", figure(machine.queued)],
    ["Outgoing", figure(machine.outgoing)],
    ["Poison", figure(machine.poison), machine.poison ? "bad" : "plain"],
    ["Dead letters", figure(machine.dead_letters), machine.dead_letters ? "bad" : "plain"],
    ["Free disk", figure(machine.free_disk_bytes, size)],
  ]),
  card(
    "Latest report",
    facts([
      ["State", [stateBadge(machine), " ", machine.problems.map(words).join(", ")]],
      ["Seen", machine.linked ? "linked" : when(machine.last_seen)],
      ["Reported", when(machine.reported_at)],
      ["Expected within", machine.expected_within],
      ["Version", machine.version ?? "–"],
      ["Waiting for it here", number(machine.waiting)],
    ]),
  ),
];

/** @param {string} name @returns {Page} */
export function machinePage(name) {
  const element = h("div", { class: "page machine-page" });
  /** @type {Order[]} */
  let orders = [];
  /** @type {Findings | undefined} */
  let findings;
  let [failure, lastNews] = ["", ""];
  const find = () => live.fleet.find((machine) => machine.name === name);

  const draw = () => {
    const machine = find();
    if (!machine) {
      const why = may("see") ? `${name} is not in the fleet.` : refusal("see", "the fleet");
      return update(element, heading("Machine", name, ""), notice("plain", why));
    }
    const create = () =>
      askForQueue(`New queue on ${name}`, (create_queue) => give(name, { create_queue }));
    const unmanaged = `${name} takes no orders from here. To allow them, put \`managed_by = ["${live.machine}"]\` into its waypost.toml.`;
    const actions = may("manage") && [
      button("Expected time", () => expect(machine)),
      machine.managed !== false && button("New queue", create),
      machine.managed &&
        machine.linked && [
          button("Terms", () => editTermsThere(name)),
          button("Ask again", askAgain),
        ],
    ];
    update(
      element,
      heading("Machine", name, machine.groups.join(", "), actions),
      report(machine),
      machine.managed === false && notice("plain", unmanaged),
      machine.linked && findings && details(name, findings),
      machine.linked && failure && notice("warn", failure),
      orders.length > 0 && card("Orders", orderTable(orders)),
    );
  };
  const askAgain = async () => {
    try {
      [findings, failure] = [await inspect(name), ""];
    } catch (error) {
      [findings, failure] = [undefined, reasonOf(error)];
    }
    draw();
  };
  // The link may be metered, so the machine is asked only when there is reason to expect news.
  const refresh = async () => {
    draw();
    if (!find()) return;
    const query = { machine: name };
    orders = await /** @type {Promise<Order[]>} */ (call("GET", "/v1/orders", { query })).catch(
      () => orders,
    );
    const { linked, managed, problems } = find() ?? {};
    const news = JSON.stringify([
      linked,
      managed,
      problems,
      orders.filter((it) => !isOpen(it)).map(({ id }) => id),
    ]);
    const isNews = news !== lastNews;
    lastNews = news;
    if (isNews && linked && managed && may("manage")) await askAgain();
    else draw();
  };
  return { title: name, element, refresh };
}
