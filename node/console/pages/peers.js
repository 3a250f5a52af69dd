// Other machines: their links, where they are, and who is shut out.

/** @import {Child} from "../dom.js" */
/** @import {Page, Peer, PeerLink} from "../types.js" */
import { call } from "../api.js";
import { act, ask } from "../dialogs.js";
import { h, update } from "../dom.js";
import { number } from "../format.js";
import { live } from "../live.js";
import {
  badge,
  button,
  card,
  heading,
  input,
  linkTo,
  nothing,
  notice,
  prose,
  table,
  when,
} from "../parts.js";
import { may, refusal } from "../rights.js";
import { invite } from "./invite.js";
import { editTerms, readLinks, traffic } from "./terms.js";

/** @param {string} name */
const path = (name) => `/v1/peers/${encodeURIComponent(name)}`;

/** @param {Peer} peer */
function state({ blocked, transport, problem, waiting }) {
  if (blocked) return badge("blocked", "bad");
  if (transport) return badge(`up · ${transport.toUpperCase()}`, "good");
  return problem || waiting ? badge("down", "warn") : badge("not connected", "plain");
}

/** @param {Peer[]} peers @param {[Child, (peer: Peer) => Child, string?][]} more */
export function peerTable(peers, more = []) {
  if (!peers.length)
    return nothing(h("span", {}, prose("None yet. `waypost invite NAME` admits one.")));
  return table(peers, ({ name }) => name, [
    ["Machine", ({ name }) => h("a", { href: linkTo({ host: name }) }, name), "text"],
    ["Link", state],
    ["Since", ({ since }) => when(since), "wide"],
    ["Waiting", ({ waiting }) => number(waiting), "number"],
    ...more,
  ]);
}

/** @param {Peer} [peer] */
const setAddress = (peer) =>
  ask({
    title: "Say where a machine is",
    content: [
      input("Machine", {
        name: "name",
        value: peer?.name,
        required: true,
        readonly: Boolean(peer),
      }),
      input(
        "Address",
        { name: "address", value: peer?.address ?? "", autofocus: Boolean(peer) },
        "HOST:PORT. If it is empty, the machine is dialled by its name.",
      ),
    ],
    verb: "Save",
    async work(fields) {
      await call("PUT", path(fields("name")), { json: { address: fields("address") || null } });
      return `Saved the address of ${fields("name")}.`;
    },
  });

/** @param {Peer} peer */
function actions(peer) {
  const { name } = peer;
  const block = () =>
    ask({
      title: `Block ${name}?`,
      content: h("p", {}, "Its link ends, and messages wait on both sides until it is unblocked."),
      verb: "Block",
      danger: true,
      work: () => call("PUT", `${path(name)}/block`).then(() => `Blocked ${name}.`),
    });
  const remove = () =>
    ask({
      title: `Remove ${name}?`,
      content: [
        h("p", {}, "This machine forgets its address, aliases and terms."),
        h(
          "p",
          {},
          "It stays a member, and is listed again when it connects. To shut it out, block it.",
        ),
      ],
      verb: "Remove",
      danger: true,
      work: () => call("DELETE", path(name)).then(() => `Removed ${name}.`),
    });
  const unblock = () =>
    act(() => call("DELETE", `${path(name)}/block`).then(() => `Unblocked ${name}.`));
  const gate = peer.blocked ? button("Unblock", unblock) : button("Block", block, "danger");
  return h(
    "div",
    { class: "actions" },
    button("Address", () => setAddress(peer)),
    button("Terms", () => editTerms(name)),
    gate,
    button("Remove", remove, "danger"),
  );
}

/** A link that is up outlasts a change of address, so both are shown. @param {Peer} peer */
function details({ remote, address, aliases, round_trip_ms, problem }) {
  const link = [
    remote && remote !== address && `connected to ${remote}`,
    round_trip_ms !== null && `${round_trip_ms} ms round trip`,
    aliases.length > 0 && `also ${aliases.join(", ")}`,
  ];
  return [
    h("span", { class: "address" }, address ?? "Dialled by its name"),
    h("small", {}, link.filter(Boolean).join(" · ")),
    problem && h("small", {}, prose(problem)),
  ];
}

/** @returns {Page} */
export function peersPage() {
  const element = h("div", { class: "page peers" });
  /** @type {Map<string, PeerLink>} */
  let links = new Map();
  let isReading = false;
  /** @type {Parameters<typeof peerTable>[1]} */
  const columns = [
    ["Address", details, "prose"],
    ["Traffic", ({ name }) => traffic(links.get(name)), "prose"],
  ];
  if (may("manage")) columns.push(["Actions", actions, "number"]);
  const draw = () => {
    const add = may("manage") && [
      button("Invite a machine", invite),
      button("Set an address", () => setAddress()),
    ];
    const peers = live.status
      ? card("Known machines", peerTable(live.status.peers, columns))
      : notice("plain", refusal("see", "peers"));
    update(element, heading("Network", "Peers", "", add), peers);
  };
  const refresh = async () => {
    draw();
    if (!live.status || isReading) return;
    isReading = true;
    // If the node does not answer, the page's own poll says so.
    links = await readLinks().catch(() => links);
    isReading = false;
    draw();
  };
  return { title: "Peers", element, refresh };
}
