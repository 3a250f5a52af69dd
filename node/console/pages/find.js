// Finding a message anywhere on the machine, by its whole id or its short id.

/** @import {Message, Place, Sighting} from "../types.js" */
import { reasonOf } from "../api.js";
import { openDialog } from "../dialogs.js";
import { h, update } from "../dom.js";
import { depthOf, live, pathsOf } from "../live.js";
import { button, linkButton, nameOf, nothing, notice, table, when } from "../parts.js";
import { isLimited } from "../rights.js";
import { placeOf, showMessage, sightingNotice, trace } from "./message.js";
import { readMessages, readShortId, shortId } from "./search.js";

const MATCHES_PER_PLACE = 20;

/** @typedef {{place: Place, message: Message}} Match */

function notFound() {
  const where = isLimited() ? "in the queues that your token may read" : "on this machine";
  return `That message is not ${where}. It may be finished, or have left without a copy.`;
}

/** The smallest first, since each has to be read through. @returns {Place[]} */
function filledPlaces() {
  const queues = [...live.queues, live.system ?? []].flat();
  const paths = queues.flatMap(({ name }) => pathsOf(name));
  const outgoing = new Map(live.lanes.map(({ to, host, queue }) => [to, { host, queue }]));
  const places = [...paths.map((queue) => ({ queue })), ...outgoing.values()];
  return places.filter(depthOf).sort((one, other) => depthOf(one) - depthOf(other));
}

/** Lists the matches as they are found, and opens the only one. @param {string} idEnd */
async function findByShortId(idEnd) {
  const [title, results, progress] = [`Messages with the id ${shortId(idEnd)}`, h("div"), h("div")];
  const close = button("Close", () => dialog.close());
  const top = h("div", { class: "tools" }, h("h2", {}, title), close);
  const dialog = openDialog(title, "question", top, results, progress);
  const search = new AbortController();
  dialog.addEventListener("close", () => search.abort());
  /** @param {Match} match */
  const open = ({ place, message }) => {
    dialog.close();
    return showMessage(place, message.id);
  };
  /** @param {Match[]} matches */
  const list = (matches) =>
    table(matches, ({ message }) => message.cursor, [
      ["In", (match) => linkButton(nameOf(match.place), () => open(match)), "text"],
      ["Label", ({ message }) => h("span", {}, message.label), "text"],
      ["From", ({ message }) => message.from],
      ["Sent", ({ message }) => when(message.sent_at)],
    ]);
  /** @type {Match[]} */
  const matches = [];
  try {
    for (const place of filledPlaces()) {
      update(progress, nothing(`Looking in ${nameOf(place)}…`));
      const wanted = { filter: { idEnd }, count: MATCHES_PER_PLACE, signal: search.signal };
      matches.push(...(await readMessages(place, wanted)).map((message) => ({ place, message })));
      const mayBeCut = matches.length >= MATCHES_PER_PLACE;
      const note = `At most ${MATCHES_PER_PLACE} from each queue. A queue's own search lists all.`;
      update(results, matches.length > 0 && list(matches), mayBeCut && h("small", {}, note));
    }
  } catch (error) {
    return update(progress, notice("bad", reasonOf(error)));
  }
  const [first, ...others] = matches;
  update(progress, !first && nothing(notFound()));
  if (first && !others.length) await open(first);
}

/** A kept copy cannot be opened or changed, so only its places show. @param {Sighting[]} sightings */
function showStored(sightings) {
  const title = "Delivered, and not finished";
  const close = button("Close", () => dialog.close());
  const top = h("div", { class: "tools" }, h("h2", {}, title), close);
  const dialog = openDialog(title, "question", top, sightings.map(sightingNotice));
}

/** For `act`, which shows a failure. @param {string} id */
export async function findMessage(id) {
  const idEnd = readShortId(id);
  if (idEnd) return findByShortId(idEnd).then(() => "");
  const sightings = await trace(id);
  if (!sightings.length) throw new Error(notFound());
  const here = sightings.find(({ whereabouts }) => whereabouts !== "stored");
  if (here) await showMessage(placeOf(here), here.message.id);
  else showStored(sightings);
  return "";
}
