// The fleet: every machine for which this node is the hub, the worst first.

/** @import {Tone} from "../parts.js" */
/** @import {Machine, Page} from "../types.js" */
import { search } from "../api.js";
import { h, update } from "../dom.js";
import { counted, duration, number, size, words } from "../format.js";
import { live, secondsSince } from "../live.js";
import {
  badge,
  button,
  card,
  heading,
  linkButton,
  nothing,
  notice,
  table,
  tiles,
  when,
} from "../parts.js";
import { may, refusal } from "../rights.js";
import { invite } from "./invite.js";

/** Of a longer list, the search finds the rest. */
const SHOWN = 200;
/** How many machines a line of the summary names. */
const NAMED = 5;
/** @type {Record<Machine["state"], Tone>} */
const TONES = { faulty: "bad", overdue: "warn", off: "plain", invited: "plain", ok: "good" };

/** @param {Machine} machine */
export const stateBadge = ({ state }) => badge(state, TONES[state]);

/** @param {?number} value @param {(value: number) => string} show */
export const figure = (value, show = number) => (value === null ? "–" : show(value));

/** Its problems, or else why it is away. @param {Machine} machine */
const kindsOf = ({ problems, state }) => (problems.length || state === "ok" ? problems : [state]);

/** Such as "130 machines are off". @param {string} kind @param {number} count */
function sentence(kind, count) {
  const [be, have, report] = count === 1 ? ["is", "has", "reports"] : ["are", "have", "report"];
  /** @type {Record<string, string>} */
  const absences = {
    off: `${be} off`,
    overdue: `${be} overdue`,
    invited: `${have} not called yet`,
    never_seen: `${have} never called`,
  };
  const what = Object.hasOwn(absences, kind) ? absences[kind] : `${report} ${words(kind)}`;
  return `${counted(count, "machine")} ${what}`;
}

/** One entry for each kind of problem and of absence, the worst first. @param {Machine[]} machines */
export function conditions(machines) {
  const pairs = machines.flatMap((it) => kindsOf(it).map((kind) => ({ kind, name: it.name })));
  return [...Map.groupBy(pairs, ({ kind }) => kind)].map(([kind, those]) => {
    const names = those.slice(0, NAMED).map(({ name }) => name);
    /** @type {Tone} */
    const tone = ["overdue", "never_seen"].includes(kind) ? "warn" : "bad";
    return {
      kind,
      tone: ["off", "invited"].includes(kind) ? /** @type {Tone} */ ("plain") : tone,
      title: sentence(kind, those.length),
      text: [...names, ...(those.length > NAMED ? ["…"] : [])].join(", "),
      href: `#/fleet${search({ search: words(kind) })}`,
    };
  });
}

/** A state or a problem is matched whole, so that "off" does not find "office". @param {string} text */
function matcher(text) {
  const wanted = words(text.trim().toLowerCase());
  /** @param {Machine} machine */
  const kinds = ({ state, problems }) => [state, ...problems].map(words);
  const isKind = live.fleet.some((machine) => kinds(machine).includes(wanted));
  /** @param {Machine} machine */
  return (machine) =>
    isKind
      ? kinds(machine).includes(wanted)
      : [words(machine.name), machine.version, ...kinds(machine)].some((it) =>
          it?.includes(wanted),
        );
}

/** @param {Machine[]} machines */
function machineTable(machines) {
  if (!machines.length) return nothing("No machine matches.");
  /** @param {Machine} machine */
  const oldest = ({ oldest_outgoing_at: at }) => (at ? duration(secondsSince(at)) : "–");
  const rest = machines.length - SHOWN;
  return [
    table(machines.slice(0, SHOWN), ({ name }) => name, [
      [
        "Machine",
        ({ name }) => h("a", { href: `#/machine${search({ host: name })}` }, name),
        "text",
      ],
      ["State", (it) => [stateBadge(it), h("small", {}, it.problems.map(words).join(", "))]],
      ["Seen", ({ linked, last_seen }) => (linked ? "linked" : when(last_seen))],
      ["Version", ({ version }) => version ?? "–", "wide"],
      ["Outgoing", ({ outgoing }) => figure(outgoing), "number"],
      ["Oldest", oldest, "number wide"],
      ["Poison", ({ poison }) => figure(poison), "number wide"],
      ["Dead", ({ dead_letters }) => figure(dead_letters), "number wide"],
      ["Stored", ({ message_bytes }) => figure(message_bytes, size), "number wide"],
      ["Free", ({ free_disk_bytes }) => figure(free_disk_bytes, size), "number wide"],
      ["Traffic", (it) => size(it.sent_bytes + it.received_bytes), "number wide"],
    ]),
    rest > 0 && nothing(`${number(rest)} more; search to find them.`),
  ];
}

/** @param {string} searched @returns {Page} */
export function fleetPage(searched) {
  const text = h("input", {
    type: "search",
    value: searched,
    placeholder: "Name, version or problem",
    "aria-label": "Search the fleet",
  });
  const group = h("select", { "aria-label": "Group" });
  const [summary, list] = [h("div", { class: "page" }), h("div")];
  const tools = h("div", { class: "tools" }, text, group);
  const machines = may("see")
    ? card("Machines", tools, list)
    : notice("plain", refusal("see", "the fleet"));
  const element = h(
    "div",
    { class: "page fleet" },
    heading("Network", "Fleet", "", may("manage") && button("Invite a machine", invite)),
    summary,
    machines,
  );

  /** @param {ReturnType<typeof conditions>[number]} condition */
  const line = ({ kind, tone, title, text: names }) => {
    const show = () => {
      text.value = words(kind);
      refresh();
    };
    return h("li", { class: tone }, h("b", {}, linkButton(title, show)), h("p", {}, names));
  };
  const refresh = () => {
    if (!may("see")) return;
    const groups = [...new Set(live.fleet.flatMap((machine) => machine.groups))].sort();
    const choices = groups.map((value) => h("option", { value, "data-key": value }, value));
    update(group, h("option", { value: "" }, "All groups"), choices);
    const members = live.fleet.filter(({ groups }) => !group.value || groups.includes(group.value));
    const troubled = members.filter(({ problems }) => problems.length).length;
    const lines = conditions(members).map(line);
    update(
      summary,
      tiles([
        ["Machines", number(members.length)],
        ["Linked", number(members.filter(({ linked }) => linked).length)],
        ["With problems", number(troubled), troubled ? "bad" : "plain"],
      ]),
      lines.length > 0 && card("Summary", h("ul", { class: "concerns" }, lines)),
    );
    update(list, machineTable(members.filter(matcher(text.value))));
  };
  text.oninput = refresh;
  group.onchange = refresh;
  return { title: "Fleet", element, refresh };
}
