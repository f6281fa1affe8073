// Self and total amounts by frame, and who calls whom. Recursion counts once in a stack.

import { RUNNING } from "./data.js";

/** @import { Data, Lists } from "./data.js" */
/** @import { Grouping } from "./frames.js" */
/** @import { Amount, Side } from "./selection.js" */

/** Amounts by key. */
export class Tally {
  /** @param {number} size @param {Side} side */
  constructor(size, side) {
    this.side = side;
    this.runs = side.runs.map(() => new Float64Array(size));
    this.weights = new Float64Array(size);
    this.samples = new Float64Array(size);
    this.lastRows = new Int32Array(size).fill(-1);
  }

  /** Adds a row to a key, unless it has just been. @param {number} key @param {number} row */
  add(key, row) {
    if (this.lastRows[key] === row) return;
    this.lastRows[key] = row;
    const { side, runs } = this;
    this.weights[key] += side.weights[row];
    this.samples[key] += side.samples[row];
    for (let run = 0; run < runs.length; run++) runs[run][key] += side.runs[run].weights[row];
  }

  /** @param {number} key @returns {Amount} */
  at(key) {
    const runs = this.runs.map((weights) => weights[key]);
    return { weight: this.weights[key], samples: this.samples[key], runs };
  }
}

/** @typedef {ReturnType<typeof sumFrames>} Sums */

/**
 * `waits` is the time off the CPU in which a frame is the innermost of the program's own code.
 * That of the threads that never ran is in `sleeps` instead.
 * @param {Data} data @param {Lists} stacks @param {Grouping} grouping @param {Side} side
 */
export function sumFrames(data, { starts, cells }, { keys, frames }, side) {
  const [own, total, waits, sleeps] = [0, 1, 2, 3].map(() => new Tally(frames.length, side));
  const idle = new Set(data.header.idleRows);
  for (let row = 0; row < data.rows.count; row++) {
    if (!side.weights[row]) continue;
    const end = starts[row + 1];
    for (let at = starts[row]; at < end; at++) {
      const key = keys[cells[at]];
      if (key >= 0) total.add(key, row);
    }
    own.add(keys[cells[end - 1]], row);
    if (data.rows.states[row] === RUNNING) continue;
    let [best, bestRank] = [-1, 1];
    for (let at = starts[row]; at < end; at++) {
      const { isCause, rank } = data.sites[cells[at]];
      if (isCause) break;
      if (rank >= bestRank) [best, bestRank] = [cells[at], rank];
    }
    if (best >= 0) (idle.has(row) ? sleeps : waits).add(keys[best], row);
  }
  return { own, total, waits, sleeps };
}

/**
 * The direct callers and callees of a frame, and its own sites by `lineKeys`.
 * @param {Lists} stacks @param {Grouping} grouping @param {number} key
 * @param {Grouping} lines @param {Side} side
 */
export function sumAround({ starts, cells }, { keys, frames }, key, lines, side) {
  const [callers, callees] = [new Tally(frames.length, side), new Tally(frames.length, side)];
  const byLine = new Tally(lines.frames.length, side);
  for (let row = 0; row + 1 < starts.length; row++) {
    if (!side.weights[row]) continue;
    const end = starts[row + 1];
    for (let at = starts[row]; at < end; at++) {
      if (keys[cells[at]] !== key) continue;
      const caller = at > starts[row] ? keys[cells[at - 1]] : -1;
      if (caller >= 0) callers.add(caller, row);
      if (at + 1 < end) callees.add(keys[cells[at + 1]], row);
      byLine.add(lines.keys[cells[at]], row);
    }
  }
  return { callers, callees, byLine };
}

/** The keys that have weight on any side, heaviest first. @param {Tally[]} tallies */
export function heaviest(tallies) {
  const weights = new Float64Array(tallies[0].weights.length);
  const keys = [];
  for (let key = 0; key < weights.length; key++) {
    for (const tally of tallies) weights[key] += tally.weights[key];
    if (weights[key]) keys.push(key);
  }
  return keys.sort((a, b) => weights[b] - weights[a]);
}
