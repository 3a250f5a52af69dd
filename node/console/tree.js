// The navigation: pages, and the tree of outgoing, private and system queues.

/** @import {Child} from "./dom.js" */
/** @import {Tone} from "./parts.js" */
/** @import {Place, Queue} from "./types.js" */
import { h, update } from "./dom.js";
import { compact, number } from "./format.js";
import { depthOf, isBlocked, lanesOf, live } from "./live.js";
import { createQueue } from "./pages/queue-form.js";
import { button, linkTo } from "./parts.js";
import { describeUser, isLimited, may, maySomewhere } from "./rights.js";

/** Of a longer list, the filter finds the rest. */
const SHOWN = 100;
const FILTER_FROM = 12;

/** @param {string} href @param {Child} content */
function link(href, content) {
  const here = location.hash || "#/";
  const isCurrent =
    here === href || (["#/send", "#/fleet"].includes(href) && here.startsWith(href));
  return h("a", { href, "aria-current": isCurrent && "page" }, content);
}

/** @param {string} name @param {Place} place @param {Tone} tone @param {Element[]} below */
function branch(name, place, tone, below = []) {
  const depth = depthOf(place);
  const count =
    depth > 0 && h("span", { class: `count ${tone}`, title: number(depth) }, compact(depth));
  const self = link(linkTo(place), [h("span", { class: "name" }, name), count]);
  return h("li", { "data-key": name }, self, below.length > 0 && h("ul", {}, below));
}

/** @param {string} host */
function machine(host) {
  /** @param {Place} place @returns {Tone} */
  const tone = (place) => (lanesOf(place).some(isBlocked) ? "warn" : "plain");
  const queues = [...new Set(lanesOf({ host }).map((lane) => lane.queue))].slice(0, SHOWN);
  const below = queues.map((queue) => branch(queue, { host, queue }, tone({ host, queue })));
  return branch(host, { host }, tone({ host }), below);
}

/** @param {Queue} queue */
function privateQueue({ name: queue, faulted, subqueues }) {
  const below = subqueues.map(({ name }) =>
    branch(`;${name}`, { queue: `${queue};${name}` }, name === "poison" ? "bad" : "plain"),
  );
  return branch(queue, { queue }, faulted ? "bad" : "plain", below.slice(0, SHOWN));
}

/** @template T @param {string} title @param {T[]} all @param {(one: T) => Element} show @param {Child} [action] */
function group(title, all, show, action) {
  const none = isLimited() ? "None that you may see" : "None";
  const rest = all.length > SHOWN ? `${number(all.length - SHOWN)} more` : all.length === 0 && none;
  const items = [all.slice(0, SHOWN).map(show), rest && h("li", { class: "rest" }, rest)];
  return [h("div", { class: "group" }, h("h2", {}, title), action), h("ul", {}, items)];
}

function user() {
  const { name, rights } = describeUser();
  const lines = [
    h("small", {}, "Signed in as"),
    h("p", {}, h("b", {}, name)),
    h("small", {}, rights),
  ];
  return h("section", { class: "user", "aria-label": "Signed in" }, lines);
}

export function tree() {
  const filter = h("input", {
    type: "search",
    hidden: true,
    placeholder: "Filter",
    "aria-label": "Filter queues",
  });
  const [pages, branches] = [h("ul"), h("div")];
  const refresh = () => {
    const wanted = filter.value.trim().toLowerCase();
    const hosts = [...new Set(live.lanes.map((lane) => lane.host))];
    filter.hidden = !wanted && hosts.length + live.queues.length < FILTER_FROM;
    const fixed = [
      link("#/", "Overview"),
      maySomewhere("send") && link("#/send", "Send a message"),
      live.fleet.length > 0 && link("#/fleet", "Fleet"),
      may("see") && link("#/peers", "Peers"),
    ];
    update(
      pages,
      fixed.map((page) => page && h("li", {}, page)),
    );
    const add = maySomewhere("manage") && button("New queue", createQueue, "quiet");
    const system = [
      branch("Dead letters", { queue: "system$;deadletter" }, "bad"),
      branch("Journal", { queue: "system$;journal" }, "plain"),
    ];
    const matchingHosts = hosts.filter((host) => host.includes(wanted));
    const matchingQueues = live.queues.filter(({ name }) => name.includes(wanted));
    update(
      branches,
      group("Outgoing", matchingHosts, machine),
      group("Private", matchingQueues, privateQueue, add),
      live.system && group("System", system, (item) => item),
    );
  };
  filter.oninput = refresh;
  const element = h("nav", { "aria-label": "Queues" }, user(), pages, filter, branches);
  return { element, refresh };
}
