// What became of a message that was just sent. Being on disk is not having arrived, so the page
// follows the message until its receiver has finished with it.

/** @import {Child} from "../dom.js" */
/** @import {Tone} from "../parts.js" */
/** @import {Lane, Place, Sent} from "../types.js" */
import { call, partsOf } from "../api.js";
import { act } from "../dialogs.js";
import { h } from "../dom.js";
import { isBlocked, lanesOf, queueOf } from "../live.js";
import { linkButton, linkTo, nameOf, prose } from "../parts.js";
import { Reading } from "../reading.js";
import { maySomewhere } from "../rights.js";
import { findMessage } from "./find.js";
import { placeOf, trace, whyOf } from "./message.js";

/** @typedef {{place: Place, why: Child, isSetAside?: boolean, isStored?: boolean}} Wait */

/** @param {string} id @param {string} to @param {AbortSignal} signal @returns {Promise<Wait[]>} */
async function waitsOf(id, to, signal) {
  if (maySomewhere("receive")) {
    return (await trace(id, signal)).map((sighting) => {
      const { whereabouts, message } = sighting;
      const isSetAside = whereabouts === "queued" && Boolean(message.error ?? message.class);
      const isStored = whereabouts === "stored";
      return { place: placeOf(sighting), why: whyOf(sighting), isSetAside, isStored };
    });
  }
  // A token that may not look at messages can still see the outgoing queues that it sends to.
  /** @type {Lane[]} */
  const lanes = await call("GET", "/v1/undelivered", { query: { to }, signal });
  const behind = lanes.filter(({ messages }) => messages > 0);
  return behind.map(({ to, reason }) => ({ place: partsOf(to), why: prose(reason) }));
}

/** @param {Wait} wait */
const isStuck = ({ place, isSetAside }) =>
  isSetAside || (place.host ? lanesOf(place).some(isBlocked) : queueOf(place.queue ?? "")?.faulted);

export class SentMessage {
  #sent;
  #waits;

  /** @param {Sent} sent @param {string} to @param {() => void} onChange */
  constructor(sent, to, onChange) {
    this.#sent = sent;
    this.#waits = new Reading((signal) => waitsOf(sent.id, to, signal), onChange);
  }

  poll() {
    if (this.#waits.value?.length !== 0) this.#waits.poll();
  }

  /** @returns {Tone} */
  #tone() {
    const waits = this.#waits.value?.filter(({ isStored }) => !isStored);
    if (this.#sent.duplicate || waits?.some(isStuck)) return "warn";
    return waits?.every(({ place }) => !place.host) ? "good" : "plain";
  }

  /** @param {Child} actions */
  view(actions) {
    const [{ id, duplicate }, { value: waits, failure }] = [this.#sent, this.#waits];
    const mayRead = maySomewhere("receive");
    const name = mayRead ? linkButton(id, () => act(() => findMessage(id))) : id;
    const lines = waits?.map(({ place, why, isStored }) => {
      const link = h("a", { href: linkTo(place) }, nameOf(place));
      if (isStored) return h("p", {}, "Delivered to ", link, ": ", why);
      return h("p", {}, place.host ? "Not yet delivered to " : "In ", link, ": ", why);
    });
    return h(
      "div",
      { class: `notice sent ${this.#tone()}` },
      h("p", {}, duplicate ? "Not stored again: its key was used by " : "Stored on disk as ", name),
      lines,
      mayRead && waits?.length === 0 && h("p", {}, "It is no longer on this machine."),
      failure && h("p", {}, prose(`Where it is now is not known. ${failure}`)),
      actions,
    );
  }
}
