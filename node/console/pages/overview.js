// The first page: what needs attention, then how the node is doing.

/** @import {Child} from "../dom.js" */
/** @import {Tone} from "../parts.js" */
/** @import {Lane, Page, ProblemDetail} from "../types.js" */
import { countOf } from "../api.js";
import { charts } from "../charts.js";
import { ask } from "../dialogs.js";
import { h, update } from "../dom.js";
import { capitalized, counted, duration, number, size, words } from "../format.js";
import {
  depthOf,
  figuresOf,
  isBlocked,
  live,
  oldestAge,
  refresh as poll,
  secondsSince,
  sum,
} from "../live.js";
import {
  button,
  card,
  heading,
  linkButton,
  linkTo,
  nothing,
  notice,
  prose,
  table,
  tiles,
  when,
} from "../parts.js";
import { isLimited, may, maySomewhere, refusal } from "../rights.js";
import { conditions } from "./fleet.js";
import { peerTable } from "./peers.js";
import { createQueue } from "./queue-form.js";

const DEAD_LETTERS = { queue: "system$;deadletter" };
/** The rows of a table, and the concerns that show before the rest is unfolded. */
const SHOWN = 5;
/** With more machines than this for one cause, their waiting messages are one concern. */
const NAMED_HOSTS = 3;

/**
 * @typedef {object} Concern
 * @property {Tone} tone
 * @property {string} title
 * @property {Child} text
 * @property {string} [href]
 */

/** @returns {Concern[]} */
function queueConcerns() {
  /** @type {(queue: string, title: string, text: string) => Concern} */
  const about = (queue, title, text) => ({ tone: "bad", title, text, href: linkTo({ queue }) });
  const concerns = live.queues.flatMap(({ name, faulted, poison, outages }) => {
    const stopped = about(name, `${name} is stopped`, "A message failed every attempt.");
    const title = `${counted(poison, "poison message")} in ${name}`;
    const poisoned = about(`${name};poison`, title, "See the error, then resend or delete.");
    const paused = outages.map(({ program, reason }) =>
      about(name, `${program} has paused reading ${name}`, reason ?? "Something it needs is down."),
    );
    return [faulted ? stopped : [], paused, poison ? poisoned : []].flat();
  });
  const dead = depthOf(DEAD_LETTERS);
  const text = "They were given up. See why, then resend or delete.";
  return dead
    ? [...concerns, about(DEAD_LETTERS.queue, counted(dead, "dead letter"), text)]
    : concerns;
}

/** Whether the lane waits for a machine that is not late yet. @param {Lane} lane */
function isNormalOutage({ state, host }) {
  if (state !== "unreachable" || !live.status) return false;
  const { problem_details: details, problem_counts: counts } = live.status;
  const machine = live.fleet.find(({ name }) => name === host);
  // The details are cut short where there are many problems.
  if (details.length < sum(Object.values(counts), (count) => count)) {
    return machine?.problems.every((kind) => !["overdue", "never_seen"].includes(kind)) ?? false;
  }
  return !details.some((it) => it.host === host && ["no_answer", "unresolved"].includes(it.kind));
}

/** @param {Lane[]} lanes @param {string} whom */
function waitingFor(lanes, whom) {
  const count = sum(lanes, ({ messages }) => messages);
  return `${counted(count, "message")} waiting for ${whom}, the oldest for ${duration(oldestAge(lanes))}`;
}

/** @param {Lane[]} lanes All in one state. @param {Tone} tone @returns {Concern[]} */
function describeLanes(lanes, tone) {
  const hosts = [...new Set(lanes.map(({ host }) => host))];
  if (hosts.length > NAMED_HOSTS) {
    const title = waitingFor(lanes, counted(hosts.length, "machine"));
    const state = capitalized(words(lanes[0]?.state ?? ""));
    return [{ tone, title, text: `${state}: ${hosts.slice(0, NAMED_HOSTS).join(", ")}, …` }];
  }
  const byCause = Map.groupBy(lanes, ({ host, reason }) => `${host} ${reason}`);
  return [...byCause.values()].flatMap(([lane, ...others]) => {
    if (!lane) return [];
    const { host, queue, reason } = lane;
    const href = linkTo(others.length ? { host } : { host, queue });
    return { tone, title: waitingFor([lane, ...others], host), text: prose(reason), href };
  });
}

/** @returns {Concern[]} */
function laneConcerns() {
  const stuck = live.lanes.filter((lane) => lane.messages > 0 && isBlocked(lane));
  const byState = Map.groupBy(stuck, (lane) => (isNormalOutage(lane) ? "normal" : lane.state));
  return [...byState].flatMap(([state, lanes]) =>
    describeLanes(lanes, state === "normal" ? "plain" : "warn"),
  );
}

/** Whether the concerns above already cover it, with a link. @param {ProblemDetail} [problem] */
function isCovered(problem) {
  if (!problem) return false;
  const { kind, host, queue, messages } = problem;
  const isAboutQueue = ["queue_faulted", "poison"].includes(kind) && queue !== "system$";
  if (kind === "unavailable") return Boolean(queue) && !host;
  const isAboutWaiting = Boolean(host && messages) && !["stalled", "unprotected"].includes(kind);
  return isAboutQueue || kind === "dead_letters" || isAboutWaiting;
}

/** @returns {Concern[]} */
function concerns() {
  const known = [...queueConcerns(), ...conditions(live.fleet), ...laneConcerns()];
  const { problems = [], problem_details = [], incidents = [] } = live.status ?? {};
  /** @type {(title: string, text: Child) => Concern} */
  const grave = (title, text) => ({ tone: "bad", title, text });
  const others = problems
    .map((line, index) => ({ line, problem: problem_details[index] }))
    .filter(({ problem }) => !isCovered(problem));
  // The last line only says that the list is cut short, which the concerns above make up for.
  if (problems.length > problem_details.length && others.length === 1) others.pop();
  return [
    ...incidents.map(({ kind, at, text }) =>
      grave(`Incident: ${words(kind)}`, [when(at), ": ", prose(text)]),
    ),
    // A program's reason is its own text, in which a backtick marks no command.
    ...others.map(({ line, problem }) =>
      grave("The node reports", problem?.kind === "unavailable" ? line : prose(capitalized(line))),
    ),
    ...known,
  ];
}

function dismissIncidents() {
  const times = live.status?.incidents.map(({ at }) => at) ?? [];
  const query = { through: times.sort().at(-1) };
  return ask({
    title: "Dismiss the incidents?",
    content: h("p", {}, "Afterwards only the node's log has them."),
    verb: "Dismiss",
    danger: true,
    work: async () =>
      `Dismissed ${counted(await countOf("DELETE", "/v1/incidents", { query }), "incident")}.`,
  });
}

function allClear() {
  if (live.failure) return notice("plain", "Whether anything needs attention now is not known.");
  if (isLimited()) return notice("plain", "No trouble shows in the queues that you may see.");
  return notice("good", "Nothing needs attention.");
}

function blindSpots() {
  const deadLetters = live.system ? "" : "dead letters, ";
  return notice(
    "plain",
    refusal("see", `other queues, ${deadLetters}peers or the node's problems`),
  );
}

/** @param {Concern[]} all */
function concernList(all) {
  const items = all.map(({ tone, title, text, href }) => {
    const name = href ? h("a", { href }, title) : title;
    return h("li", { class: tone }, h("b", {}, name), h("p", {}, text));
  });
  return h("ul", { class: "concerns" }, items);
}

/** The concerns that did not fit, which stay unfolded across updates. */
let isRestOpen = false;

/** @param {Concern[]} rest */
function folded(rest) {
  const toggle = linkButton(isRestOpen ? "Show fewer" : `Show ${number(rest.length)} more`, () => {
    isRestOpen = !isRestOpen;
    return poll();
  });
  return [isRestOpen && concernList(rest), h("div", { class: "actions" }, toggle)];
}

function attention() {
  const all = concerns();
  const urgent = all.filter(({ tone }) => tone !== "plain");
  const normal = all.filter(({ tone }) => tone === "plain");
  const away = normal.length > 0 && card("Away, within the expected time", concernList(normal));
  if (!urgent.length) return [allClear(), away];
  const mayDismiss = may("manage") && Boolean(live.status?.incidents.length);
  const dismiss = mayDismiss && button("Dismiss incidents", dismissIncidents);
  const actions = dismiss && h("div", { class: "actions" }, dismiss);
  const rest = urgent.length > SHOWN && folded(urgent.slice(SHOWN));
  return [card("Needs attention", concernList(urgent.slice(0, SHOWN)), rest, actions), away];
}

/** A hub's many peers are on the pages Fleet and Peers. */
function fewPeers() {
  const peers = live.status?.peers ?? [];
  return live.status && peers.length <= SHOWN && card("Peers", peerTable(peers));
}

function fullestQueues() {
  const queues = live.queues.toSorted((one, other) => other.messages - one.messages);
  if (!queues.length) {
    const first = maySomewhere("manage") && button("Create a queue", createQueue, "primary");
    const text = isLimited() ? "None that you may see." : "This machine has no queues yet.";
    return card("Private queues", nothing([text, first]));
  }
  return card(
    queues.length > SHOWN ? "Fullest queues" : "Private queues",
    table(queues.slice(0, SHOWN), ({ name }) => name, [
      ["Queue", ({ name }) => h("a", { href: linkTo({ queue: name }) }, name), "text"],
      ["Messages", ({ messages }) => number(messages), "number"],
      ["Leased", ({ leased }) => number(leased), "number wide"],
      ["Oldest", (queue) => (queue.oldest_at ? duration(oldestAge([queue])) : "–"), "number"],
    ]),
  );
}

/** @returns {Page} */
export function overviewPage() {
  const element = h("div", { class: "page" });
  const refresh = () => {
    const [{ status }, { queued, outgoing }] = [live, figuresOf({})];
    const [poison, dead] = [sum(live.queues, (queue) => queue.poison), depthOf(DEAD_LETTERS)];
    const up = status && duration(secondsSince(status.started_at));
    const note =
      status && `Waypost ${status.version} · up ${up} · ${size(status.disk_bytes)} on disk`;
    update(
      element,
      heading("Overview", live.machine, note),
      isLimited() && blindSpots(),
      attention(),
      tiles([
        ["Queued here", number(queued)],
        ["Outgoing", number(outgoing)],
        ["Poison", number(poison), poison ? "bad" : "plain"],
        ["Dead letters", live.system ? number(dead) : "Hidden", dead ? "bad" : "plain"],
      ]),
      charts({}),
      h("div", { class: "halves" }, fewPeers(), fullestQueues()),
    );
  };
  return { title: "Overview", element, refresh };
}
