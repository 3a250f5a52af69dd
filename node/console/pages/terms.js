// The terms of a link, and the bytes that it has cost.

/** @import {PeerLink, Terms} from "../types.js" */
import { call } from "../api.js";
import { act, ask } from "../dialogs.js";
import { h } from "../dom.js";
import { size } from "../format.js";
import { checkbox, input } from "../parts.js";

/** @returns {Promise<Map<string, PeerLink>>} By the peer's name. */
export async function readLinks() {
  const links = /** @type {PeerLink[]} */ (await call("GET", "/v1/peers"));
  return new Map(links.map((link) => [link.name, link]));
}

/** @param {Terms} terms */
const describe = ({ metered, compress, rate, min_priority }) =>
  [
    metered && "metered",
    compress && "compressed",
    rate && `up to ${rate}/s`,
    min_priority && `priority ${min_priority} and above`,
  ]
    .filter(Boolean)
    .join(" · ");

/** @param {PeerLink} [link] */
export const traffic = (link) =>
  link && [
    `${size(link.sent_bytes)} sent, ${size(link.received_bytes)} received`,
    h("small", {}, describe(link.terms)),
  ];

/** @param {PeerLink} link @param {(terms: Terms) => Promise<string>} save Says what it did. */
export function askForTerms({ name, own_terms: own, peer_terms }, save) {
  const theirs = describe(peer_terms);
  ask({
    title: `Terms for the link to ${name}`,
    content: [
      checkbox("Metered: compress, stay quiet when idle, and dial rarely", "metered", own.metered),
      checkbox("Compress messages", "compress", own.compress),
      input(
        "Rate cap",
        { name: "rate", value: own.rate ?? "" },
        "For each direction, as in 64kbit or 8kB/s. If it is empty, there is none.",
      ),
      input(
        "Lowest priority",
        { name: "min_priority", type: "number", min: "0", max: "7", value: own.min_priority ?? "" },
        "Messages below it wait. If it is empty, all pass.",
      ),
      theirs && h("p", {}, `These terms of ${name} hold too: ${theirs}.`),
    ],
    verb: "Save",
    work: (fields) =>
      save({
        metered: Boolean(fields("metered")),
        compress: Boolean(fields("compress")),
        rate: fields("rate") || null,
        min_priority: Number(fields("min_priority")) || null,
      }),
  });
}

/** Saving replaces all terms, so the form starts from those that the node has now. @param {string} name */
export const editTerms = (name) =>
  act(async () => {
    const link = (await readLinks()).get(name);
    if (!link) throw new Error(`${name} is no longer a known machine.`);
    askForTerms(link, async (json) => {
      await call("PUT", `/v1/peers/${encodeURIComponent(name)}/terms`, { json });
      return `Saved the terms for ${name}.`;
    });
    return "";
  });
