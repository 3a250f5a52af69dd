// Creating a queue, and changing its settings.

/** @import {Fields} from "../dialogs.js" */
/** @import {Machines, Queue, Settings} from "../types.js" */
import { call, queuePath } from "../api.js";
import { ask } from "../dialogs.js";
import { h } from "../dom.js";
import { exactSize, readSize } from "../format.js";
import { checkbox, field, input, linkTo, options } from "../parts.js";

/** @param {Machines} machines */
const machinesText = (machines) => (machines === "all" ? "*" : machines.only.join(", "));

/** With the words that the command line takes. @param {string} text @returns {Machines} */
function readMachines(text) {
  const names = text.toLowerCase().match(/[^\s,;]+/g) ?? [];
  const word = names.find((name) => ["all", "*", "none"].includes(name));
  if (!word) return { only: names };
  if (names.length > 1) {
    throw new Error(`"${word}" cannot stand beside other names; give it alone, or leave it out.`);
  }
  return word === "none" ? { only: [] } : "all";
}

/** @param {string} text */
function readCount(text) {
  if (!/^\d+$/.test(text)) throw new Error(`"${text}" is not a whole number.`);
  return Number(text);
}

/** @param {string} text */
const readLimit = (text) => (/^(none)?$/i.test(text) ? null : readSize(text));

/** How each setting is read from the field of its name. @type {{[Name in keyof Settings]: (text: string) => Settings[Name]}} */
const READERS = {
  label: String,
  retries: readCount,
  retry_cycles: readCount,
  retry_delay: String,
  on_error: String,
  quota_bytes: readLimit,
  journal: Boolean,
  journal_bytes: readLimit,
  journal_age: (text) => (/^(none)?$/i.test(text) ? null : text),
  ordered: Boolean,
  allow_send: readMachines,
  allow_read: readMachines,
};

/** @param {Settings} settings */
function inputs(settings) {
  /** @type {(label: string, name: "retries" | "retry_cycles", hint: string) => Element} */
  const count = (label, name, hint) =>
    input(label, { name, inputmode: "numeric", required: true, value: settings[name] }, hint);
  /** @type {(label: string, name: "quota_bytes" | "journal_bytes") => Element} */
  const limit = (label, name) =>
    input(label, {
      name,
      value: settings[name] ? exactSize(settings[name]) : "",
      placeholder: "No limit",
    });
  const policies = options(["move", "reject", "fault", "drop"], settings.on_error);
  const policyHint = "Move to ;poison, reject to the sender, stop the queue, or drop.";
  const { label, retry_delay, journal_age, allow_send, allow_read } = settings;
  return h(
    "div",
    { class: "fields" },
    input("Label", { name: "label", value: label }),
    limit("Quota", "quota_bytes"),
    count("Retries", "retries", "Further attempts at once."),
    count("Retry cycles", "retry_cycles", "Times that it rests and starts over."),
    input(
      "Retry delay",
      { name: "retry_delay", value: retry_delay, required: true },
      "Such as 90s or 2h.",
    ),
    field("After the last attempt", h("select", { name: "on_error" }, policies), policyHint),
    input(
      "Machines that may send",
      { name: "allow_send", value: machinesText(allow_send), placeholder: "None" },
      "Names, all (or *), or none.",
    ),
    input(
      "Machines that may read",
      { name: "allow_read", value: machinesText(allow_read), placeholder: "None" },
      "Programs on this machine always may.",
    ),
    checkbox("Handle each group in order", "ordered", settings.ordered),
    checkbox("Keep a journal", "journal", settings.journal),
    limit("Journal size", "journal_bytes"),
    input("Journal age", {
      name: "journal_age",
      value: journal_age ?? "",
      placeholder: "No limit",
    }),
  );
}

/**
 * The settings whose fields were edited. Others are not sent, so that a change made elsewhere while
 * the form was open stays.
 * @param {Element} form @param {Fields} fields @returns {Partial<Settings>}
 */
function edited(form, fields) {
  /** @param {string} name */
  const isEdited = (name) => {
    const box = form.querySelector(`[name=${name}]`);
    if (box instanceof HTMLSelectElement) return !box.selectedOptions[0]?.defaultSelected;
    if (!(box instanceof HTMLInputElement)) return false;
    return box.type === "checkbox"
      ? box.checked !== box.defaultChecked
      : box.value !== box.defaultValue;
  };
  const readers = Object.entries(READERS).filter(([name]) => isEdited(name));
  return Object.fromEntries(readers.map(([name, read]) => [name, read(fields(name))]));
}

/** The node's defaults, as its OpenAPI document states them. @returns {Promise<Settings>} */
async function defaults() {
  /** @type {{components: {schemas: {QueueSettings: {default: Settings}}}}} */
  const { components } = await call("GET", "/openapi.json");
  return components.schemas.QueueSettings.default;
}

/** @typedef {{name: string, settings: Partial<Settings>}} QueueChange */

/**
 * Asks for a new queue's name and settings.
 * @param {string} title @param {(queue: QueueChange) => Promise<string>} create Says what it did.
 */
export function askForQueue(title, create) {
  const settings = h("details", {}, h("summary", {}, "Settings"));
  defaults().then(
    (usual) => settings.append(inputs(usual)),
    () => settings.remove(),
  );
  return ask({
    title,
    content: [input("Name", { name: "name", required: true }), settings],
    verb: "Create",
    work: (fields) =>
      create({ name: fields("name").toLowerCase(), settings: edited(settings, fields) }),
  });
}

export async function createQueue() {
  let name = "";
  const isDone = await askForQueue("New private queue", async (json) => {
    await call("POST", "/v1/queues", { json });
    name = json.name;
    return `Created the queue ${name}.`;
  });
  if (isDone) location.hash = linkTo({ queue: name });
}

/** @param {Queue} queue @param {(change: QueueChange) => Promise<string>} save Says what it did. */
export function askForSettings({ name, settings }, save) {
  const content = inputs(settings);
  return ask({
    title: `Settings of ${name}`,
    content,
    verb: "Save",
    work: (fields) => save({ name, settings: edited(content, fields) }),
  });
}

/** @param {Queue} queue */
export const editQueue = (queue) =>
  askForSettings(queue, async ({ name, settings }) => {
    await call("PATCH", queuePath(name), { json: settings });
    return `Saved the settings of ${name}.`;
  });
