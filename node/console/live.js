// What the node last said, asked again each second, and the figures of the last minutes.

/** @import {Lane, Machine, Place, Queue, Status} from "./types.js" */
import { call, partsOf } from "./api.js";
import { isLimited } from "./rights.js";

export const HISTORY_MS = 180_000;
const INTERVAL_MS = 1000;
const PATIENCE_MS = 10_000;
/** A node that is slow to answer is asked less often, so that watching stays a small load. */
const PAUSE_PER_ANSWER = 20;
/** Beyond this many queues, a queue's history begins when its page is opened. */
const RECORDED_QUEUES = 100;

/**
 * @typedef {object} Figures
 * @property {number} queued
 * @property {number} outgoing
 * @property {number} arrived Since the node started.
 * @property {number} settled
 * @property {number} forwarded
 * @property {number} queuedAge In seconds.
 * @property {number} outgoingAge
 * @typedef {Figures & {at: number}} Sample
 */

export const live = {
  machine: "",
  /** False until the node's first answer. Before it, the empty lists below mean nothing. */
  isKnown: false,
  /** Missing for a token that is limited to some queues. @type {Status | undefined} */
  status: undefined,
  /** Without `system$`. @type {Queue[]} */
  queues: [],
  /** @type {Queue | undefined} */
  system: undefined,
  /** @type {Lane[]} */
  lanes: [],
  /** The worst first. Empty unless this node is a hub. @type {Machine[]} */
  fleet: [],
  /** By the node's clock. */
  now: Date.now(),
  /** Why the rest is out of date. @type {unknown} */
  failure: undefined,
};

/** @type {Map<string, {place: Place, samples: Sample[]}>} */
const histories = new Map();
/** @type {Set<() => void>} */
const listeners = new Set();
let [timer, round] = [0, 0];

/** @param {?string} moment */
export const secondsSince = (moment) => (moment ? (live.now - Date.parse(moment)) / 1000 : 0);

/** @template T @param {T[]} things @param {(thing: T) => number} read */
export const sum = (things, read) => things.reduce((total, thing) => total + read(thing), 0);

/** @param {{oldest_at: ?string}[]} things */
export const oldestAge = (things) =>
  things.reduce((most, thing) => Math.max(most, secondsSince(thing.oldest_at)), 0);

/** @param {Place} place */
export const lanesOf = ({ host, queue }) =>
  live.lanes.filter((lane) => lane.host === host && (!queue || lane.queue === queue));

/** @param {Lane} lane */
export const isBlocked = (lane) => !["idle", "sending", "connecting"].includes(lane.state);

/** The queue that holds a path such as `orders;poison`. @param {string} path */
export function queueOf(path) {
  const [name] = path.split(";");
  return name === "system$" ? live.system : live.queues.find((queue) => queue.name === name);
}

/** The queue itself, and its subqueues that hold messages now. @param {string} name */
export const pathsOf = (name) => [
  name,
  ...(queueOf(name)?.subqueues ?? []).map((it) => `${name};${it.name}`),
];

/** @param {Place} place */
export function depthOf(place) {
  if (place.host) return sum(lanesOf(place), (lane) => lane.messages);
  const [queue, subqueue] = [queueOf(place.queue ?? ""), place.queue?.split(";")[1]];
  const holder = subqueue ? queue?.subqueues.find(({ name }) => name === subqueue) : queue;
  return holder?.messages ?? 0;
}

/** @param {Place} place Empty for the whole node. @returns {Figures} */
export function figuresOf(place) {
  const isNode = !place.host && !place.queue;
  const lanes = isNode ? live.lanes : lanesOf(place);
  const queues = live.queues.filter(({ name }) => isNode || (!place.host && name === place.queue));
  return {
    queued: sum(queues, (queue) => queue.messages),
    outgoing: sum(lanes, (lane) => lane.messages),
    arrived: sum(queues, (queue) => queue.arrived_total),
    settled: sum(queues, (queue) => queue.settled_total),
    forwarded: sum(lanes, (lane) => lane.delivered_total),
    queuedAge: oldestAge(queues),
    outgoingAge: oldestAge(lanes),
  };
}

/** From now on, the place's figures are recorded. @param {Place} place */
export function historyOf(place) {
  const key = JSON.stringify([place.host, place.queue]);
  const history = histories.get(key) ?? { place, samples: [{ at: live.now, ...figuresOf(place) }] };
  histories.set(key, history);
  return history.samples;
}

function record() {
  for (const { place, samples } of histories.values()) {
    // After an action the node is asked at once, and a rate over so short a time would mislead.
    const sinceLast = live.now - (samples.at(-1)?.at ?? 0);
    if (samples.length > 1 && sinceLast < INTERVAL_MS / 2) samples.pop();
    samples.push({ at: live.now, ...figuresOf(place) });
    const recent = samples.findIndex((sample) => sample.at >= live.now - HISTORY_MS);
    samples.splice(0, recent);
  }
  historyOf({});
  for (const { name } of live.queues.slice(0, RECORDED_QUEUES)) historyOf({ queue: name });
  for (const { host, queue } of live.lanes.slice(0, RECORDED_QUEUES)) historyOf({ host, queue });
}

async function ask() {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  /** @type {[Status | undefined, Queue[], Lane[], Machine[]]} */
  const [status, queues, lanes, fleet] = await Promise.all([
    isLimited()
      ? undefined
      : /** @type {Promise<Status>} */ (call("GET", "/v1/status", { signal })),
    /** @type {Promise<Queue[]>} */ (call("GET", "/v1/queues", { signal })),
    /** @type {Promise<Lane[]>} */ (call("GET", "/v1/outgoing", { signal })),
    isLimited() ? [] : /** @type {Promise<Machine[]>} */ (call("GET", "/v1/fleet", { signal })),
  ]);
  return {
    isKnown: true,
    status,
    fleet,
    queues: queues.filter(({ name }) => name !== "system$"),
    system: queues.find(({ name }) => name === "system$"),
    lanes: lanes.map((lane) => ({ ...lane, ...partsOf(lane.to) })),
    now: status ? Date.parse(status.now) : Date.now(),
    failure: undefined,
  };
}

/** Asks the node now. */
export async function refresh() {
  clearTimeout(timer);
  const [mine, begun] = [++round, performance.now()];
  const news = await ask().catch((failure) => ({ failure }));
  if (mine !== round) return;
  Object.assign(live, news);
  if (!live.failure) record();
  const pause = Math.min(PAUSE_PER_ANSWER * (performance.now() - begun), PATIENCE_MS / 2);
  timer = setTimeout(() => document.hidden || refresh(), Math.max(INTERVAL_MS, pause));
  for (const listener of listeners) listener();
}

/** Calls `listener` after each poll, until the returned function is called. @param {() => void} listener */
export function watch(listener) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}
