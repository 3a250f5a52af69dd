// Resending, moving, redirecting and deleting messages. Each asks first.

/** @import {Child} from "../dom.js" */
/** @import {Fields} from "../dialogs.js" */
/** @import {Place} from "../types.js" */
import { call, sourceOf } from "../api.js";
import { ask } from "../dialogs.js";
import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { depthOf } from "../live.js";
import { button, checkbox, input, nameOf } from "../parts.js";

/**
 * @typedef {object} Transfer
 * @property {string} verb
 * @property {string} done
 * @property {Child} content
 * @property {boolean} [danger]
 * @property {(fields: Fields) => {action: string, to?: string}} order
 */

/** @param {Place} place @returns {Transfer[]} */
function transfersOf({ host, queue = "" }) {
  /** @type {Transfer} */
  const move = {
    verb: "Move",
    done: "Moved",
    content: input("To", { name: "to", required: true }, "A queue, a subqueue or a full address."),
    order: (fields) => ({ action: "move", to: fields("to") }),
  };
  if (host) {
    /** @type {Transfer} */
    const redirect = {
      verb: "Redirect",
      done: "Redirected",
      content: input("To machine", { name: "to", required: true }, "The queue's name stays."),
      order: (fields) => ({ action: "redirect", to: fields("to") }),
    };
    /** @type {Transfer} */
    const purge = {
      verb: "Purge",
      done: "Purged",
      danger: true,
      content: [
        h("p", {}, "Purged messages become dead letters, from where they can be resent."),
        checkbox("Discard them for good instead", "discard", false),
      ],
      order: (fields) => ({ action: fields("discard") ? "discard" : "dead_letter" }),
    };
    return [redirect, purge];
  }
  /** @type {Transfer} */
  const remove = {
    verb: "Delete",
    done: "Deleted",
    danger: true,
    content: h("p", {}, "This cannot be undone."),
    order: () => ({ action: "discard" }),
  };
  const back = queue.startsWith("system$;") ? "its destination" : "the queue";
  /** @type {Transfer} */
  const resend = {
    verb: "Resend",
    done: "Resent",
    content: h("p", {}, `Each goes back to ${back}.`),
    order: () => ({ action: "resend" }),
  };
  return [resend, move, remove];
}

/**
 * @param {Place} place
 * @param {string[] | undefined} ids Without them, every message in the place.
 * @param {() => unknown} afterwards
 */
export function transferButtons(place, ids, afterwards) {
  const isSubqueue = place.queue?.includes(";");
  const offered = transfersOf(place).filter(({ verb }) => verb !== "Resend" || isSubqueue);
  return offered.map(({ verb, danger }) => {
    const start = async () => {
      // Made anew, so that nothing typed into an earlier question is kept.
      const transfer = transfersOf(place).find((transfer) => transfer.verb === verb);
      if (transfer && (await confirm(place, ids, transfer))) afterwards();
    };
    return button(ids ? verb : `${verb} all`, start, danger ? "danger" : "");
  });
}

/** @param {Place} place @param {string[] | undefined} ids @param {Transfer} transfer */
function confirm(place, ids, { verb, done, content, danger, order }) {
  const which = ids
    ? counted(ids.length, "message")
    : `all messages (${number(depthOf(place))} now)`;
  return ask({
    title: `${verb} ${which} ${place.host ? "for" : "in"} ${nameOf(place)}?`,
    content,
    verb,
    danger,
    async work(fields) {
      const json = { ...sourceOf(place), ids, all: !ids, ...order(fields) };
      /** @type {{count: number}} */
      const { count } = await call("POST", "/v1/transfers", { json });
      return `${done} ${counted(count, "message")}.`;
    },
  });
}
