// A place's messages, a page at a time, and actions on those that are ticked.

/** @import {Child} from "../dom.js" */
/** @import {Message, Place} from "../types.js" */
import { call, reasonOf, sourceOf } from "../api.js";
import { h, update } from "../dom.js";
import { number, size } from "../format.js";
import { depthOf, figuresOf } from "../live.js";
import { button, nothing, options, prose, table, when } from "../parts.js";
import { preview } from "./body.js";
import { showMessage } from "./message.js";
import { transferButtons } from "./transfers.js";

const PAGE = 50;
const PREVIEW_BYTES = 160;
/** A page that is slow to read, as one of large bodies is, is read again less often. */
const REST_PER_READ = 10;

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
  /** @type {Record<string, string>} */
  #filter = {};
  /** @type {Message[] | undefined} */
  #messages;
  /** @type {Set<string>} */
  #ticked = new Set();
  #hasMore = false;
  #failure = "";
  #loading = new AbortController();
  #isLoading = false;
  #seen = "";
  #restsUntil = 0;
  #parts = {
    actions: h("div", { class: "actions" }),
    rows: h("div"),
    pager: h("div", { class: "actions" }),
  };

  /** @param {Place} place */
  constructor(place) {
    this.place = place;
    const { actions, rows, pager } = this.#parts;
    const tools = h("div", { class: "tools" }, h("h2", {}, "Messages"), this.#searchBox(), actions);
    const foot = h("div", { class: "tools pager" }, pager, this.#jumpBox());
    this.element = h("section", { class: "card", "aria-label": "Messages" }, tools, rows, foot);
  }

  /** Rows stay put while somebody works with them, and a search is not run over and over. */
  refresh() {
    const { arrived, settled, forwarded } = figuresOf(this.place);
    const state = [depthOf(this.place), arrived, settled, forwarded].join();
    const isInUse = this.#ticked.size > 0 || this.#isFiltered() || this.#isLoading;
    const mayLoad = !isInUse && performance.now() >= this.#restsUntil;
    if ((state !== this.#seen || this.#failure) && mayLoad) {
      this.#seen = state;
      this.#load();
    }
    this.#show();
  }

  #isFiltered() {
    return Object.values(this.#filter).some(Boolean);
  }

  /** @param {Start} start @param {Start[]} earlier */
  #go(start, earlier) {
    [this.#start, this.#earlier] = [start, earlier];
    this.#ticked.clear();
    return this.#load();
  }

  async #load() {
    this.#loading.abort();
    this.#loading = new AbortController();
    this.#isLoading = true;
    const begun = performance.now();
    const [{ signal }, { after }] = [this.#loading, this.#start];
    const query = { ...sourceOf(this.place), ...this.#filter, body_limit: PREVIEW_BYTES };
    /** @type {Message[]} */
    const found = [];
    let failure = "";
    try {
      // The node cuts a page short rather than wait for the disk.
      for (let isEnd = false; !isEnd && found.length <= PAGE; ) {
        const page = {
          ...query,
          after: found.at(-1)?.cursor ?? after,
          max: PAGE + 1 - found.length,
        };
        /** @type {{messages: Message[]}} */
        const { messages } = await call("GET", "/v1/messages", { query: page, signal });
        found.push(...messages);
        isEnd = messages.length === 0;
      }
    } catch (error) {
      failure = reasonOf(error);
    }
    if (signal.aborted) return;
    this.#restsUntil = failure ? 0 : begun + REST_PER_READ * (performance.now() - begun);
    [this.#messages, this.#hasMore] = [found.slice(0, PAGE), found.length > PAGE];
    [this.#failure, this.#isLoading] = [failure, false];
    this.#show();
  }

  #searchBox() {
    const by = h(
      "select",
      { "aria-label": "Search by" },
      options(["label", "id", "correlation_id"]),
    );
    const text = h("input", { type: "search", placeholder: "Search", "aria-label": "Search" });
    /** @param {Event} event */
    const onsubmit = (event) => {
      event.preventDefault();
      [this.#filter, this.#messages] = [{ [by.value]: text.value.trim() }, undefined];
      this.#go({ first: 1 }, []);
      this.#show();
    };
    text.oninput = (event) => text.value || onsubmit(event);
    by.onchange = onsubmit;
    return h("form", { onsubmit }, by, text);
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
      this.#filter = {};
      await this.#go({ first: 1 }, []);
      const [backlog, position] = this.#messages?.[0]?.cursor.split(".").map(Number) ?? [];
      const first = target.valueAsNumber;
      if (position === undefined || first === 1) return;
      // Positions count up within one priority.
      const aim = position + first - 1;
      await this.#go({ after: `${backlog}.${aim - 1}`, first, isRough: true }, [{ first: 1 }]);
      if (this.#messages?.[0]?.cursor !== `${backlog}.${aim}`) this.#start.first = Number.NaN;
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
      const name = message.label || h("span", { class: "faint" }, `…${message.id.slice(-8)}`);
      const onclick = () => showMessage(this.place, message.id, reload);
      const error = message.error && h("small", { class: "bad" }, message.error);
      return [h("button", { type: "button", class: "link", onclick }, name), error];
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
    return table(messages, ({ cursor }) => cursor, [
      [
        this.#tick("Select this page", messages),
        (it) => this.#tick(`Select ${it.label || it.id}`, [it]),
        "tick",
      ],
      ["Label", opener, "text"],
      ["Body", (message) => h("code", {}, preview(message)), "text preview wide"],
      other,
      ["Sent", ({ sent_at }) => when(sent_at)],
      ["Attempts", ({ attempts }) => number(attempts), "number wide"],
      ["Size", (message) => size(message.size), "number wide"],
    ]);
  }

  #rows() {
    if (this.#failure) return h("p", { class: "notice bad" }, prose(this.#failure));
    if (!this.#messages) return nothing("Looking…");
    if (this.#messages.length) return this.#table(this.#messages);
    if (this.#isFiltered()) return nothing("No message matches.");
    return nothing(this.#start.after ? "No messages from here on." : "No messages.");
  }

  #pager() {
    const [start, earlier, messages] = [this.#start, this.#earlier, this.#messages ?? []];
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
    const all = this.#isFiltered() ? "the matches" : number(depthOf(this.place));
    return [buttons, h("span", { class: "faint" }, `${shown} of ${all}`)];
  }

  #show() {
    const { actions, rows, pager } = this.#parts;
    const ids = this.#ticked.size ? [...this.#ticked] : undefined;
    // "All" beside the result of a search would be taken for all that match.
    const mayAct = ids ?? (depthOf(this.place) > 0 && !this.#isFiltered());
    const buttons = mayAct && transferButtons(this.place, ids, () => this.#go({ first: 1 }, []));
    update(actions, ids && h("b", {}, `${ids.length} selected`), buttons);
    update(rows, this.#rows());
    update(pager, this.#pager());
    pager.parentElement?.toggleAttribute("hidden", !this.#hasMore && !this.#earlier.length);
  }
}
