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

/** @param {string} text @returns {Machines} */
const readMachines = (text) =>
  text === "*" ? "all" : { only: text.split(/[\s,]+/).filter(Boolean) };

/** @param {Settings} settings */
function inputs(settings) {
  /** @type {(label: string, name: "retries" | "retry_cycles", hint: string) => Element} */
  const count = (label, name, hint) =>
    input(label, { name, type: "number", min: 0, required: true, value: settings[name] }, hint);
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
      "Names, or * for all.",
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

/** @param {Fields} fields @returns {Settings} */
function read(fields) {
  /** @param {string} name */
  const limit = (name) => (fields(name) ? readSize(fields(name)) : null);
  return {
    label: fields("label"),
    retries: Number(fields("retries")),
    retry_cycles: Number(fields("retry_cycles")),
    retry_delay: fields("retry_delay"),
    on_error: fields("on_error"),
    quota_bytes: limit("quota_bytes"),
    journal: Boolean(fields("journal")),
    journal_bytes: limit("journal_bytes"),
    journal_age: fields("journal_age") || null,
    ordered: Boolean(fields("ordered")),
    allow_send: readMachines(fields("allow_send")),
    allow_read: readMachines(fields("allow_read")),
  };
}

/** The node's defaults, as its OpenAPI document states them. @returns {Promise<Settings>} */
async function defaults() {
  /** @type {{components: {schemas: {QueueSettings: {default: Settings}}}}} */
  const { components } = await call("GET", "/openapi.json");
  return components.schemas.QueueSettings.default;
}

export async function createQueue() {
  const settings = h("details", {}, h("summary", {}, "Settings"));
  defaults().then(
    (usual) => settings.append(inputs(usual)),
    () => settings.remove(),
  );
  let name = "";
  const isDone = await ask({
    title: "New private queue",
    content: [input("Name", { name: "name", required: true }), settings],
    verb: "Create",
    async work(fields) {
      name = fields("name").toLowerCase();
      const chosen = fields("on_error") ? read(fields) : undefined;
      await call("POST", "/v1/queues", { json: { name, settings: chosen } });
      return `Created the queue ${name}.`;
    },
  });
  if (isDone) location.hash = linkTo({ queue: name });
}

/** @param {Queue} queue */
export const editQueue = ({ name, settings }) =>
  ask({
    title: `Settings of ${name}`,
    content: inputs(settings),
    verb: "Save",
    async work(fields) {
      // Only what was edited, so that a change made elsewhere while the form was open stays.
      const shown = new Map(Object.entries(settings));
      const edited = Object.entries(read(fields)).filter(
        ([setting, value]) => JSON.stringify(value) !== JSON.stringify(shown.get(setting)),
      );
      await call("PATCH", queuePath(name), { json: Object.fromEntries(edited) });
      return `Saved the settings of ${name}.`;
    },
  });
