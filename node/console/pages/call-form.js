// The form for one operation of a contract. It writes JSON as text, so that a 64-bit number keeps
// its digits.

/** @import {Argument, Contract, Schema} from "../types.js" */
import { h } from "../dom.js";
import { field } from "../parts.js";

/** Deeper values, and types that contain themselves, are typed as JSON. */
const DEEPEST = 3;
const MOST_FIELDS = 300;

/** @typedef {{element: Element, read: () => string | undefined}} Control `read` gives JSON. */
/** @typedef {{contract: Contract, fields: number}} Making */

/** Follows references, and sees through "this or null". @param {Schema} schema @param {Contract} contract */
function resolve(schema, contract) {
  let found = schema ?? {};
  for (let step = 0; step < 8; step++) {
    const choices = found.anyOf?.filter(({ type }) => type !== "null") ?? [];
    const named = found.$ref && contract.$defs?.[found.$ref.replace("#/$defs/", "")];
    found = named || (choices.length === 1 && choices[0]) || found;
  }
  const types = [found.type].flat().filter((type) => type !== "null");
  return { ...found, type: types.length === 1 ? types[0] : undefined };
}

/** @param {string} name @param {string} text */
function checkedJson(name, text) {
  try {
    JSON.parse(text);
    return text;
  } catch {
    throw new Error(`${name} is not valid JSON.`);
  }
}

/**
 * @param {ReturnType<typeof resolve>} schema @param {string} name
 * @returns {[HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement, (text: string) => string]}
 */
function editor({ type, format, enum: values }, name) {
  const choices = values ?? (type === "boolean" ? [false, true] : undefined);
  if (choices) {
    const items = choices.map((value) =>
      h("option", { value: JSON.stringify(value) }, String(value)),
    );
    return [h("select", {}, h("option"), items), (text) => text];
  }
  if (type === "integer") {
    const pattern = format?.startsWith("uint") ? "\\s*\\d+\\s*" : "\\s*-?\\d+\\s*";
    return [h("input", { inputmode: "numeric", pattern }), (text) => BigInt(text).toString()];
  }
  if (type === "number") {
    return [h("input", { type: "number", step: "any" }), (text) => JSON.stringify(Number(text))];
  }
  if (type === "string" && format === "date-time") {
    return [
      h("input", { type: "datetime-local", step: 1 }),
      (text) => JSON.stringify(new Date(text)),
    ];
  }
  if (type === "string") return [h("input"), (text) => JSON.stringify(text)];
  const placeholder = type === "array" ? "[ … ]" : "JSON";
  return [h("textarea", { rows: 3, placeholder }), (text) => checkedJson(name, text)];
}

/** @param {Argument} argument @param {Making} making @param {number} depth @returns {Control} */
function control({ name, required, schema }, making, depth) {
  const resolved = resolve(schema, making.contract);
  const { type, format, description, properties } = resolved;
  if (properties && depth < DEEPEST && making.fields < MOST_FIELDS) {
    const members = Object.entries(properties).map(([name, schema]) => {
      return { name, schema, required: required && Boolean(resolved.required?.includes(name)) };
    });
    const { elements, read } = object(members, making, depth + 1);
    const element = h("fieldset", { class: "fields" }, h("legend", {}, name), elements);
    return { element, read: () => (required || read() !== "{}" ? read() : undefined) };
  }
  making.fields++;
  const [box, write] = editor(resolved, name);
  box.required = required;
  const hint = [
    format ?? type ?? "JSON",
    !required && "optional",
    schema?.description ?? description,
  ];
  const element = field(name, box, hint.filter(Boolean).join(" · "));
  return { element, read: () => (box.value === "" ? undefined : write(box.value)) };
}

/** @param {Argument[]} members @param {Making} making @param {number} depth */
function object(members, making, depth) {
  const controls = members.map((member) => ({ ...member, ...control(member, making, depth) }));
  const read = () => {
    const given = controls.flatMap(({ name, read }) => {
      const value = read();
      return value === undefined ? [] : `${JSON.stringify(name)}:${value}`;
    });
    return `{${given.join(",")}}`;
  };
  return { elements: controls.map(({ element }) => element), read };
}

/** @param {Contract} contract @param {Argument[]} members */
export const callForm = (contract, members) => object(members, { contract, fields: 0 }, 0);
