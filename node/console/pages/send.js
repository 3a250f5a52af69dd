// The send box: any message, or a call to the service behind a queue.

/** @import {Fields} from "../dialogs.js" */
/** @import {Contract, Operation, Page} from "../types.js" */
import { addressOf, call, isProblem, reasonOf } from "../api.js";
import { act, form } from "../dialogs.js";
import { h, update } from "../dom.js";
import { live, refresh } from "../live.js";
import { field, heading, input, prose } from "../parts.js";
import { callForm } from "./call-form.js";
import { findMessage } from "./message.js";

const CONTRACT_PATIENCE_MS = 5000;
const PROPERTIES = [
  ["priority", "Priority", "0 to 7; by default 3."],
  ["key", "Idempotency key", "Stored once, however often it is sent."],
  ["time_to_be_received", "Time to be received", "Such as 2h; by default without end."],
  ["delay", "Delay", "Hidden from consumers for this long."],
  ["correlation_id", "Correlation id", ""],
  ["reply_to", "Reply to", ""],
];

/** @typedef {{label: string, content_type: string, body: Blob}} Draft */
/** @typedef {{element: Element, read: (fields: Fields) => Draft}} Editor */

/** @returns {Editor} */
function anyMessage() {
  const text = h("textarea", { rows: 8, spellcheck: "false" });
  const file = h("input", { type: "file" });
  file.onchange = () => text.toggleAttribute("disabled", Boolean(file.files?.length));
  const element = h(
    "div",
    { class: "page" },
    h(
      "div",
      { class: "fields" },
      input("Label", { name: "label" }),
      input("Content type", { name: "content_type" }),
    ),
    field("Body", text),
    field("Or a file", file),
  );
  /** @param {Fields} fields */
  const read = (fields) => {
    const body = file.files?.[0] ?? new Blob([text.value]);
    return { label: fields("label"), content_type: fields("content_type"), body };
  };
  return { element, read };
}

/** @param {Contract} contract @param {Operation} operation @returns {Editor} */
function aCall(contract, { name, description, arguments: members }) {
  const { elements, read } = callForm(contract, members);
  const about = description && h("p", { class: "faint" }, description);
  return {
    element: h("div", { class: "page" }, about, h("div", { class: "fields" }, elements)),
    read: () => ({ label: name, content_type: "application/json", body: new Blob([read()]) }),
  };
}

function knownAddresses() {
  const here = live.queues.map(({ name }) => addressOf(name, live.machine));
  const all = [...new Set([...live.lanes.map(({ to }) => to), ...here])].slice(0, 500);
  return h(
    "datalist",
    { id: "addresses" },
    all.map((value) => h("option", { value })),
  );
}

/** @param {string} address @returns {Page} */
export function sendPage(address) {
  const to = h("input", {
    name: "to",
    value: address,
    required: true,
    list: "addresses",
    autocomplete: "off",
  });
  const [choice, slot, outcome, plain] = [
    h("div"),
    h("div"),
    h("div", { role: "status" }),
    anyMessage(),
  ];
  let editor = plain;
  /** @param {Editor} chosen */
  const use = (chosen) => {
    editor = chosen;
    if (slot.firstChild !== chosen.element) slot.replaceChildren(chosen.element);
  };

  /** @param {Contract} contract @param {boolean} startsWithCall */
  const offer = (contract, startsWithCall) => {
    const editors = [...contract.operations.map((operation) => aCall(contract, operation)), plain];
    const names = [...contract.operations.map(({ name }) => name), "Any message"];
    const select = h(
      "select",
      {},
      names.map((name) => h("option", {}, name)),
    );
    const show = () => use(editors[select.selectedIndex] ?? plain);
    select.onchange = show;
    select.selectedIndex = startsWithCall ? 0 : names.length - 1;
    choice.replaceChildren(field(`Operation of ${contract.name}`, select, contract.description));
    show();
  };

  /** What is already being typed is not taken away. @param {boolean} startsWithCall */
  const lookForContract = async (startsWithCall) => {
    const queue = to.value;
    choice.replaceChildren();
    use(plain);
    try {
      const signal = AbortSignal.timeout(CONTRACT_PATIENCE_MS);
      /** @type {Contract} */
      const contract = await call("GET", "/v1/contract", { query: { queue }, signal });
      if (queue === to.value) offer(contract, startsWithCall);
    } catch (error) {
      if (queue !== to.value || !isProblem(error, "unreachable")) return;
      const note = `Its contract cannot be read now, but a message will wait here: ${reasonOf(error)}`;
      choice.replaceChildren(h("small", {}, prose(note)));
    }
  };
  to.onchange = () => lookForContract(false);
  use(plain);
  if (address) lookForContract(true);

  const more = PROPERTIES.map(([name, label = "", hint]) => input(label, { name }, hint));
  const content = [
    field("To", to, "A queue here, or an address such as net.msmq://hq/private/orders."),
    knownAddresses(),
    choice,
    slot,
    h("details", {}, h("summary", {}, "More properties"), h("div", { class: "fields" }, more)),
  ];
  const box = form(content, h("button", { class: "primary" }, "Send"), async (fields) => {
    update(outcome);
    const { body, ...described } = editor.read(fields);
    const properties = Object.fromEntries(PROPERTIES.map(([name = ""]) => [name, fields(name)]));
    const query = { to: fields("to"), ...described, ...properties };
    /** @type {{id: string, duplicate: boolean}} */
    const { id, duplicate } = await call("POST", "/v1/messages", { query, body });
    const onclick = () => act(() => findMessage(id));
    const link = h("button", { type: "button", class: "link", onclick }, id);
    const verdict = duplicate ? "Not stored again: its key was used by " : "Stored on disk as ";
    update(outcome, h("p", { class: `notice ${duplicate ? "warn" : "good"}` }, verdict, link));
    refresh();
  });
  const top = heading(
    "Messages",
    "Send a message",
    "It waits on this machine until it can be delivered.",
  );
  const element = h(
    "div",
    { class: "page narrow" },
    top,
    h("div", { class: "card" }, box),
    outcome,
  );
  return { title: "Send", element };
}
