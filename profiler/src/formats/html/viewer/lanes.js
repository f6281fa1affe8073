// A lane for each thread, and its activity in bins of time.

import { BLOCKED, numbered, RUNNABLE } from "./data.js";

/** @import { Data, Entries } from "./data.js" */

/**
 * @typedef {object} Lane
 * @property {string} label
 * @property {string} title
 * @property {number[]} tasks A thread is a new task when its name or cgroup changes.
 * @property {{first: number, end: number}[]} runs Where its entries are.
 * @property {number} weight
 * @property {number} from When it was first seen.
 * @property {number} to
 *
 * @typedef {object} Bins
 * @property {number[][]} edges The start and the end of each.
 * @property {(time: number) => number} indexOf It may be out of range.
 *
 * @typedef {Record<"running" | "runnable" | "blocked" | "matched", Float64Array>} Activity By bin.
 */

/** The heaviest first, within the heaviest process. @param {Data} data @param {Entries} entries */
export function lanesOf(data, { rows, starts, lengths, weights }) {
  /** @type {Map<string, Lane & {pid: number}>} */
  const lanes = new Map();
  /** @type {Map<number, number>} */
  const processes = new Map();
  const tasks = data.rows.tasks;
  for (let first = 0, end = 0; first < rows.length; first = end) {
    const id = tasks[rows[first]];
    let [weight, to] = [0, 0];
    for (; end < rows.length && tasks[rows[end]] === id; end++) {
      weight += weights[end];
      to = Math.max(to, starts[end] + lengths[end]);
    }
    const { pid, tid, process, thread } = data.header.tasks[id];
    const name = tid ? `${pid} ${tid}` : `${pid} ${process} ${thread}`;
    const from = starts[first];
    const blank = { label: "", title: "", pid, tasks: [], runs: [], weight: 0, from, to };
    const lane = lanes.get(name) ?? blank;
    lanes.set(name, lane);
    if (to >= lane.to) {
      lane.label = numbered(thread || process, tid);
      lane.title = `${numbered(process, pid)}: ${lane.label}`;
    }
    lane.tasks.push(id);
    lane.runs.push({ first, end });
    lane.weight += weight;
    [lane.from, lane.to] = [Math.min(lane.from, from), Math.max(lane.to, to)];
    processes.set(pid, (processes.get(pid) ?? 0) + weight);
  }
  /** @param {{pid: number}} lane */
  const ofProcess = (lane) => processes.get(lane.pid) ?? 0;
  // With waits counted, every thread weighs about as much as it lived, which orders nothing.
  /** @param {Lane} a @param {Lane} b */
  const within = (a, b) => (data.hasWaits ? a.label.localeCompare(b.label) : b.weight - a.weight);
  return [...lanes.values()].sort(
    (a, b) => ofProcess(b) - ofProcess(a) || a.pid - b.pid || within(a, b),
  );
}

/** @param {number[]} window @param {number} count @returns {Bins} */
export function evenBins([from, to], count) {
  const step = (to - from) / count;
  const edges = Array.from({ length: count }, (_, bin) => [
    from + bin * step,
    from + (bin + 1) * step,
  ]);
  return { edges, indexOf: (time) => Math.floor((time - from) / step) };
}

/** A bin for each period of merged files. @param {number[][]} edges @returns {Bins} */
export function periodBins(edges) {
  /** @param {number} time */
  const indexOf = (time) => {
    let [low, high] = [0, edges.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (edges[middle][0] <= time) low = middle + 1;
      else high = middle;
    }
    return low - 1;
  };
  return { edges, indexOf };
}

/**
 * The lanes' weights in each bin. If there are waits, it is their threads' time in each state, and
 * a thread runs whenever it is not waiting.
 * @param {Data} data @param {Lane[]} lanes @param {Bins} bins
 * @param {Uint8Array} passing By row. @param {Uint8Array | undefined} matches By row.
 * @returns {Activity}
 */
export function activityOf(data, lanes, bins, passing, matches) {
  const entries = /** @type {Entries} */ (data.entries);
  const { rows, starts, lengths, weights } = entries;
  const count = bins.edges.length;
  const [running, runnable, blocked, matched] = [0, 1, 2, 3].map(() => new Float64Array(count));
  /** @param {Float64Array} sums @param {number} from @param {number} to */
  const spread = (sums, from, to) => {
    for (let bin = Math.max(bins.indexOf(from), 0); bin < count; bin++) {
      const edges = bins.edges[bin];
      if (edges[0] >= to) break;
      sums[bin] += Math.min(to, edges[1]) - Math.max(from, edges[0]);
    }
  };
  for (const lane of lanes) {
    if (data.hasAllWaits) spread(running, lane.from, lane.to);
    for (const run of lane.runs) {
      if (!data.hasWaits) {
        addSamples(entries, run, bins, passing, running);
        if (matches) addSamples(entries, run, bins, passing, matched, matches);
        continue;
      }
      for (let index = run.first; index < run.end; index++) {
        const start = starts[index];
        const state = data.rows.states[rows[index]];
        if (state === BLOCKED) spread(blocked, start, start + lengths[index]);
        if (state === RUNNABLE) spread(runnable, start, start + lengths[index]);
        if (matches?.[rows[index]]) spread(matched, start, start + weights[index]);
      }
    }
  }
  for (let bin = 0; bin < count; bin++) {
    running[bin] = Math.max(running[bin] - blocked[bin] - runnable[bin], 0);
  }
  return { running, runnable, blocked, matched };
}

/**
 * A run is in order of time, so a bin is looked up only when the last one has ended.
 * @param {Entries} entries @param {Lane["runs"][number]} run @param {Bins} bins
 * @param {Uint8Array} passing @param {Float64Array} sums
 */
function addSamples(
  { rows, starts, weights },
  { first, end },
  bins,
  passing,
  sums,
  only = passing,
) {
  for (let index = first; index < end; ) {
    const bin = bins.indexOf(starts[index]);
    const until = bins.edges[bin]?.[1] ?? 0;
    let sum = 0;
    do sum += (passing[rows[index]] & only[rows[index]]) * weights[index];
    while (++index < end && starts[index] < until);
    if (bin >= 0 && bin < sums.length) sums[bin] += sum;
  }
}

/** The entry of the wait that a lane is in at a time, or -1. @param {Entries} entries @param {Lane} lane @param {number} time */
export function waitAt({ starts, lengths }, lane, time) {
  for (const { first, end } of lane.runs) {
    for (let index = first; index < end && starts[index] <= time; index++) {
      if (time < starts[index] + lengths[index]) return index;
    }
  }
  return -1;
}
