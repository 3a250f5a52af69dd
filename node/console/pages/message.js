// One message: why it is where it is, its body, properties and history.

/** @import {Child} from "../dom.js" */
/** @import {Message, Place, Sighting} from "../types.js" */
import { call, partsOf, reasonOf, request, sourceOf } from "../api.js";
import { act, openDialog } from "../dialogs.js";
import { h, saveAs, update } from "../dom.js";
import { capitalized, localTime, size, words } from "../format.js";
import { button, facts, linkTo, nameOf, nothing, notice, prose } from "../parts.js";
import { bodyOf, likelyView, VIEWS } from "./body.js";
import { transferButtons } from "./transfers.js";

const SHOWN_BYTES = 128 << 10;
/** A download needs the token, so it passes through the page before it is saved. */
const DOWNLOADED_BYTES = 255 << 20;
const ESCAPES = new Map(Object.entries({ n: "\n", r: "\r", t: "\t", 0: "\0" }));
const WHEREABOUTS = { queued: "In ", outgoing: "Outgoing for ", stored: "Stored in " };
const SHOWN_APART = /^(body|body_base64|body_start_base64|events|headers|cursor|label)$/;

/** @param {string} id @param {AbortSignal} [signal] @returns {Promise<Sighting[]>} */
export const trace = (id, signal) =>
  call("GET", `/v1/messages/${encodeURIComponent(id)}`, { signal });

/** @param {Sighting} sighting @returns {Place} */
export function placeOf({ place, whereabouts }) {
  const { host, queue } = partsOf(place);
  return whereabouts === "queued" ? { queue } : { host, queue };
}

/** Undoes the escapes with which the node fits a text on one line. @param {string} line */
const unescaped = (line) =>
  line.replace(/\\(?:u\{([\da-f]{1,5})\}|(.))/g, (_, code, letter) =>
    code ? String.fromCodePoint(Number.parseInt(code, 16)) : (ESCAPES.get(letter) ?? letter),
  );

/**
 * Why a message is where it is. The node's line may end with the message's error, escaped for a
 * terminal; that part is shown as it was written, and never as prose.
 * @param {Sighting} sighting
 */
export function whyOf({ why, message: { error } }) {
  const colon = [...why.matchAll(/: /g)].find(
    ({ index }) => unescaped(why.slice(index + 2)) === error,
  );
  return colon
    ? [prose(why.slice(0, colon.index + 2)), h("span", { class: "verbatim" }, error)]
    : prose(why);
}

/** @param {Sighting} sighting */
export function sightingNotice(sighting) {
  const link = h("a", { href: linkTo(placeOf(sighting)) }, nameOf(placeOf(sighting)));
  const where = WHEREABOUTS[sighting.whereabouts];
  return h("p", { class: "notice" }, where, link, ": ", whyOf(sighting));
}

/** @param {Place} place @param {Message} message */
async function download(place, { id, size: bytes }) {
  if (bytes > DOWNLOADED_BYTES) {
    const command = place.host ? "waypost outgoing peek" : "waypost peek";
    throw new Error(
      `The body has ${size(bytes)}, and the browser would have to hold all of it. ` +
        `Save it with \`${command}\` and \`--id ${id} > FILE\`.`,
    );
  }
  const response = await request("GET", `/v1/messages/${id}/body`, { query: sourceOf(place) });
  saveAs(`${id}.bin`, await response.blob());
  return "";
}

/** @param {Place} place @param {Message} message */
function body(place, message) {
  const [content, element] = [bodyOf(message), h("section")];
  const { bytes, encoding, isCut } = content;
  /** @param {string} chosen */
  const show = (chosen) => {
    const views = Object.entries(VIEWS);
    const tabs = views.map(([name]) =>
      h(
        "button",
        { type: "button", "aria-pressed": String(name === chosen), onclick: () => show(name) },
        name,
      ),
    );
    const shown = views.find(([name]) => name === chosen)?.[1](content);
    update(
      element,
      h(
        "div",
        { class: "tools" },
        h("h3", {}, "Body"),
        h("div", { class: "segments" }, tabs),
        button("Download", () => act(() => download(place, message))),
      ),
      message.size
        ? h("pre", { class: chosen.toLowerCase(), tabindex: 0 }, shown)
        : nothing("Empty."),
      encoding !== "utf-8" && chosen !== "Hex" && h("small", {}, `Read as ${encoding}.`),
      isCut && h("small", {}, `The first ${size(bytes.length)} of ${size(message.size)}.`),
    );
  };
  show(likelyView(content));
  return element;
}

/** @param {Message} message */
function properties(message) {
  const fields = Object.entries(message).filter(([name]) => !SHOWN_APART.test(name));
  return facts(
    fields.map(([name, value]) => {
      const plain = typeof value === "object" ? JSON.stringify(value) : String(value);
      const moment = name.endsWith("_at") && h("time", { title: plain }, localTime(plain));
      return [capitalized(words(name)), moment || (name === "size" ? size(message.size) : plain)];
    }),
  );
}

/** @param {Message} message */
function history({ sent_at, from, events = [] }) {
  const all = [{ at: sent_at, kind: "sent", text: `from ${from}` }, ...events];
  const items = all.map(({ at, kind, text }) =>
    h(
      "li",
      { class: kind },
      h("b", {}, capitalized(kind)),
      " ",
      h("span", { class: "verbatim" }, text),
      h("small", {}, localTime(at)),
    ),
  );
  return h("ol", { class: "history" }, items);
}

/** @param {Place} place @param {string} id @param {() => unknown} [afterChange] */
export async function showMessage(place, id, afterChange) {
  const [title, content] = [
    h("h2", {}, "Message"),
    h("div", { class: "page" }, nothing("Looking…")),
  ];
  const top = h(
    "div",
    { class: "tools" },
    title,
    button("Close", () => dialog.close()),
  );
  const dialog = openDialog("Message", "drawer", top, content);
  dialog.onclick = ({ target, offsetX }) => {
    if (target === dialog && offsetX < 0) dialog.close();
  };
  /** @type {(name: string, part: Child) => Child} */
  const section = (name, part) => h("section", {}, h("h3", {}, name), part);
  try {
    const query = { ...sourceOf(place), id, body_limit: SHOWN_BYTES };
    /** @type {{messages: Message[]}} */
    const { messages } = await call("GET", "/v1/messages", { query });
    const [[message], sightings] = [messages, await trace(id)];
    if (!message) throw new Error("The message has left this queue.");
    title.textContent = message.label || "Message without a label";
    const buttons = transferButtons({ place, messages: [message] }, () => {
      dialog.close();
      afterChange?.();
    });
    const page = h(
      "div",
      { class: "page" },
      sightings.map(sightingNotice),
      h("div", { class: "actions" }, buttons),
      body(place, message),
      section("Properties", properties(message)),
      message.headers && section("Headers", facts(Object.entries(message.headers))),
      section("History", history(message)),
    );
    content.replaceWith(page);
  } catch (error) {
    update(content, notice("bad", reasonOf(error)));
  }
}
