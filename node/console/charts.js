// Line charts of the last minutes.

/** @import {Figures, Sample} from "./live.js" */
/** @import {Place} from "./types.js" */
import { h, svg } from "./dom.js";
import { compact, duration } from "./format.js";
import { HISTORY_MS, historyOf, live } from "./live.js";

const [WIDTH, HEIGHT] = [300, 100];
/** A longer pause between two samples is shown as a gap. */
const GAP_MS = 15_000;
/** The time axis grows from this to the whole history. */
const SHORTEST_MS = 30_000;

/** @typedef {{name: string, kind: string, points: [number, number][]}} Line */

/** 1, 2 or 5 times a power of ten. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([1, 2, 5].find((step) => step * power >= value) ?? 10);
}

/** @param {string} title @param {Line[]} lines @param {(value: number) => string} show */
function chart(title, lines, show) {
  const all = lines.flatMap(({ points }) => points);
  const top = roundUp(Math.max(...all.map(([, value]) => value), 1));
  const covered = Math.max(...all.map(([at]) => live.now - at), 1);
  const span = Math.min(Math.ceil(covered / SHORTEST_MS) * SHORTEST_MS, HISTORY_MS);
  const paths = lines.map(({ kind, points }) => {
    const steps = points.map(([at, value], index) => {
      const isJoined = at - (points[index - 1]?.[0] ?? -Infinity) < GAP_MS;
      const [x, y] = [WIDTH * (1 - (live.now - at) / span), HEIGHT * (1 - value / top)];
      return `${isJoined ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`;
    });
    return svg("path", { class: kind, d: steps.join("") });
  });
  const grid = [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("");
  const legend = lines.map(({ name, kind, points }) =>
    h("li", { class: kind }, `${name} `, h("b", {}, show(points.at(-1)?.[1] ?? 0))),
  );
  return h(
    "figure",
    { class: "card chart" },
    h("figcaption", {}, h("h2", {}, title), h("ul", {}, legend)),
    h("small", {}, show(top)),
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
      svg("path", { class: "grid", d: grid }),
      paths,
    ),
    h("small", {}, h("span", {}, `${duration(span / 1000)} ago`), h("span", {}, "now")),
  );
}

/** @param {Sample[]} samples @param {keyof Figures} figure @returns {[number, number][]} */
const levels = (samples, figure) => samples.map((sample) => [sample.at, sample[figure]]);

/** @param {Sample[]} samples @param {keyof Figures} figure @returns {[number, number][]} */
const rates = (samples, figure) =>
  samples.slice(1).map((sample, index) => {
    const before = samples[index] ?? sample;
    // The totals begin again when the node restarts.
    const gained = Math.max(0, sample[figure] - before[figure]);
    return [sample.at, gained / Math.max((sample.at - before.at) / 1000, 0.5)];
  });

/** Depth, rates and age. @param {Place} place Empty for the whole node. */
export function charts(place) {
  const samples = historyOf(place);
  const [here, away] = [!place.host, Boolean(place.host) || !place.queue];
  /** @type {(shown: boolean, name: string, kind: string, points: Line["points"]) => Line[]} */
  const line = (shown, name, kind, points) => (shown ? [{ name, kind, points }] : []);
  /** @type {(queued: keyof Figures, outgoing: keyof Figures) => Line[]} */
  const pair = (queued, outgoing) => [
    ...line(here, "Queued", "first", levels(samples, queued)),
    ...line(away, "Outgoing", "second", levels(samples, outgoing)),
  ];
  const flows = [
    ...line(here, "Arrived", "first", rates(samples, "arrived")),
    ...line(here, "Settled", "third", rates(samples, "settled")),
    ...line(away, "Forwarded", "second", rates(samples, "forwarded")),
  ];
  return h(
    "div",
    { class: "charts" },
    chart("Depth", pair("queued", "outgoing"), compact),
    chart("Messages a second", flows, compact),
    chart("Age of the oldest", pair("queuedAge", "outgoingAge"), duration),
  );
}
