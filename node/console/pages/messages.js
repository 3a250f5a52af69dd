// A place's messages, a page at a time, and actions on those that are ticked.

/** @import {Child} from "../dom.js" */
/** @import {Message, Place} from "../types.js" */
/** @import {Filter} from "./search.js" */
import { h, update } from "../dom.js";
import { number, size } from "../format.js";
import { depthOf } from "../live.js";
import { button, linkButton, nameOf, nothing, notice, options, table, when } from "../parts.js";
import { Reading } from "../reading.js";
import { may, refusal } from "../rights.js";
import { preview } from "./body.js";
import { showMessage } from "./message.js";
import { filterFor, readMessages, readShortId, shortId } from "./search.js";
import { transferButtons } from "./transfers.js";

const PAGE = 50;
/** A search that takes longer is run again only on request. */
const SLOW_SEARCH_MS = 2000;

/**
 * @typedef {object} Start Where a page begins.
 * @property {string} [after] A cursor.
 * @property {number} first The number of its first message; NaN if that is not known.
 * @property {boolean} [isRough] Reached by a jump, which cannot see gaps.
 */

export class MessageList {
  /** The pages that led here. @type {Start[]} */
  #earlier = [];
  /** @type {Start} */
  #start = { first: 1 };
  /** @type {Filter | undefined} */
  #filter;
  /** One message more than a page, which tells whether there is a next page. */
  #reading = new Reading(
    (signal) => {
      const wanted = { filter: this.#filter, after: this.#start.after, count: PAGE + 1, signal };
      return readMessages(this.place, wanted);
    },
    () => this.#show(),
  );
  /** @type {Set<string>} */
  #ticked = new Set();
  #searchBy = h(
    "select",
    { "aria-label": "Search by" },
    options(["label", "id", "correlation_id"]),
  );
  #searchText = h("input", { type: "search", placeholder: "Search", "aria-label": "Search" });
  #parts = {
    actions: h("div", { class: "actions" }),
    rows: h("div"),
    pager: h("div", { class: "actions", "data-repeatable": true }),
  };

  /** @param {Place} place */
  constructor(place) {
    this.place = place;
    this.mayRead = may("receive", place.queue);
    const { actions, rows, pager } = this.#parts;
    const search = this.mayRead && this.#searchBox();
    const tools = h("div", { class: "tools" }, h("h2", {}, "Messages"), search, actions);
    const foot = h("div", { class: "tools pager" }, pager, this.#jumpBox());
    this.element = h("section", { class: "card", "aria-label": "Messages" }, tools, rows, foot);
  }

  /** Rows stay put while some are ticked. */
  refresh() {
    if (this.mayRead && !this.#selected.length && !this.#isSlowSearch()) this.#reading.poll();
    this.#show();
  }

  close() {
    this.#reading.cancel();
  }

  get #messages() {
    return this.#reading.value?.slice(0, PAGE) ?? [];
  }

  get #selected() {
    return this.#messages.filter(({ id }) => this.#ticked.has(id));
  }

  get #hasMore() {
    return (this.#reading.value?.length ?? 0) > PAGE;
  }

  #isSlowSearch() {
    return Boolean(this.#filter) && this.#reading.lastReadMs > SLOW_SEARCH_MS;
  }

  /** @param {Start} start @param {Start[]} earlier */
  async #go(start, earlier) {
    [this.#start, this.#earlier] = [start, earlier];
    this.#ticked.clear();
    if (this.mayRead) await this.#reading.reload();
  }

  /** Makes the list show what the search box says. */
  #search() {
    this.#filter = filterFor(this.#searchBy.value, this.#searchText.value.trim());
    this.#reading.value = undefined;
    const loading = this.#go({ first: 1 }, []);
    this.#show();
    return loading;
  }

  #searchBox() {
    /** @param {Event} event */
    const onsubmit = (event) => {
      event.preventDefault();
      this.#search();
    };
    this.#searchText.oninput = () => (this.#searchText.value ? this.#show() : this.#search());
    this.#searchBy.onchange = onsubmit;
    return h("form", { onsubmit }, this.#searchBy, this.#searchText);
  }

  #jumpBox() {
    const target = h("input", {
      type: "number",
      min: 1,
      required: true,
      "aria-label": "Message number",
    });
    /** @param {Event} event */
    const onsubmit = async (event) => {
      event.preventDefault();
      // Numbers count the whole queue, so a jump ends the search.
      this.#searchText.value = "";
      await this.#search();
      const [backlog, position] = this.#messages[0]?.cursor.split(".").map(Number) ?? [];
      const first = target.valueAsNumber;
      if (position === undefined || first === 1) return;
      // Positions count up within one priority.
      const aim = position + first - 1;
      await this.#go({ after: `${backlog}.${aim - 1}`, first, isRough: true }, [{ first: 1 }]);
      if (this.#messages[0]?.cursor !== `${backlog}.${aim}`) this.#start.first = Number.NaN;
      this.#show();
    };
    return h("form", { onsubmit }, target, h("button", {}, "Jump to number"));
  }

  /** @param {string} label @param {Message[]} messages */
  #tick(label, messages) {
    const checked = messages.every(({ id }) => this.#ticked.has(id));
    const onchange = () => {
      for (const { id } of messages) this.#ticked[checked ? "delete" : "add"](id);
      this.#show();
    };
    return h("input", { type: "checkbox", checked, "aria-label": label, onchange });
  }

  /** @param {Message[]} messages */
  #table(messages) {
    const reload = () => this.#go(this.#start, this.#earlier);
    /** @param {Message} message */
    const opener = (message) => {
      const open = () => showMessage(this.place, message.id, reload);
      const error = message.error && h("small", { class: "bad" }, message.error);
      const doubt = message.possibly_doubled && h("small", {}, "Possibly doubled");
      return [linkButton(message.label || shortId(message.id), open), error, doubt];
    };
    const hasLeftHome =
      !this.place.host !== !this.place.queue && messages.some((it) => it.destination);
    /** @type {[Child, (message: Message) => Child, string]} */
    const other = hasLeftHome
      ? [
          "To",
          ({ destination }) => destination?.replace(/^net\.msmq:\/\/([^/]*)(\/private)?/, "$1"),
          "text wide",
        ]
      : ["From", ({ from }) => from, "wide"];
    /** @type {(typeof other)[]} */
    const ticks = [
      [
        this.#tick("Select this page", messages),
        (it) => this.#tick(`Select ${it.label || it.id}`, [it]),
        "tick",
      ],
    ];
    return table(messages, ({ cursor }) => cursor, [
      ...(may("manage", this.place.queue) ? ticks : []),
      ["Label", opener, "text"],
      ["Body", (message) => h("code", {}, preview(message)), "text preview wide"],
      other,
      ["Sent", ({ sent_at }) => when(sent_at)],
      ["Attempts", ({ attempts }) => number(attempts), "number wide"],
      ["Size", (message) => size(message.size), "number wide"],
    ]);
  }

  #noMatch() {
    const searchById = () => {
      this.#searchBy.value = "id";
      return this.#search();
    };
    const mayBeId = readShortId(this.#filter?.label ?? "");
    return nothing(["No message matches.", mayBeId && button("Search by id", searchById)]);
  }

  #rows() {
    const { value, failure } = this.#reading;
    if (!this.mayRead) return notice("plain", refusal("receive", nameOf(this.place)));
    if (failure) return notice("bad", failure);
    if (!value) return nothing("Looking…");
    if (value.length) return this.#table(this.#messages);
    if (this.#filter) return this.#noMatch();
    return nothing(this.#start.after ? "No messages from here on." : "No messages.");
  }

  #pager() {
    const [start, earlier, messages] = [this.#start, this.#earlier, this.#messages];
    const next = { ...start, after: messages.at(-1)?.cursor, first: start.first + messages.length };
    const buttons = [
      button("First", () => this.#go({ first: 1 }, [])),
      button("Previous", () => this.#go(earlier.at(-1) ?? start, earlier.slice(0, -1))),
      button("Next", () => this.#go(next, [...earlier, start])),
    ];
    for (const [index, step] of buttons.entries()) {
      step.disabled = index < 2 ? !earlier.length : !this.#hasMore;
    }
    const range = `${start.isRough ? "about " : ""}${number(start.first)}–${number(next.first - 1)}`;
    const shown = Number.isNaN(start.first) || !messages.length ? number(messages.length) : range;
    const all = this.#filter ? "the matches" : number(depthOf(this.place));
    return [buttons, h("span", { class: "faint" }, `${shown} of ${all}`)];
  }

  #actions() {
    const [place, restart] = [this.place, () => this.#go({ first: 1 }, [])];
    const messages = this.#selected;
    if (messages.length) {
      return [
        h("b", {}, `${messages.length} selected`),
        transferButtons({ place, messages }, restart),
      ];
    }
    // "All" beside a search term would be taken for all that match, even before the search is run.
    if (this.#filter || this.#searchText.value || !depthOf(place)) return [];
    return transferButtons({ place, messages: this.#messages, all: true }, restart);
  }

  #show() {
    const { actions, rows, pager } = this.#parts;
    const isFrozen = this.#isSlowSearch() && this.#reading.value;
    const note = "This search is slow, so it is not kept up to date. Press Enter to run it again.";
    update(actions, this.#actions());
    update(rows, this.#rows(), isFrozen && h("small", {}, note));
    update(pager, this.#pager());
    pager.parentElement?.toggleAttribute("hidden", !this.#hasMore && !this.#earlier.length);
  }
}
