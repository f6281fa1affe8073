// Which rows count, and for how much: the filters of profile/filter.rs, and a range of time.

import { listsWith } from "./stacks.js";

/** @import { Data, Entries } from "./data.js" */

/**
 * @typedef {object} Side The weights that are shown, or one half of a comparison.
 * @property {Float64Array} weights By row.
 * @property {Float64Array} samples By row.
 * @property {Amount} total
 * @property {Side[]} runs If several runs are compared. The side's own weights are their means.
 *
 * @typedef {{weight: number, samples: number, runs?: number[]}} Amount
 */

/**
 * For each row, 1 if it passes `--focus` and `--ignore` for these names.
 * @param {Data} data @param {string[]} focus @param {string[]} ignore
 */
export function passingRows(data, focus, ignore) {
  const passing = focus.length ? rowsNaming(data, focus) : new Uint8Array(data.rows.count).fill(1);
  if (!ignore.length) return passing;
  const ignored = rowsNaming(data, ignore);
  return passing.map((passes, row) => (ignored[row] ? 0 : passes));
}

/** @param {Data} data @param {string[]} names */
function rowsNaming({ sites, locationStarts, stacks }, names) {
  const named = Uint8Array.from(locationStarts.slice(1), (end, location) => {
    const lines = sites.slice(locationStarts[location], end);
    return Number(lines.some((site) => names.includes(site.name)));
  });
  return listsWith(stacks, named);
}

/** @param {Data} data @param {Uint8Array} passing @param {number[]} tasks Empty for all. */
export function rowsOfTasks(data, passing, tasks) {
  if (!tasks.length) return passing;
  const chosen = new Set(tasks);
  return passing.map((passes, row) => (chosen.has(data.rows.tasks[row]) ? passes : 0));
}

/**
 * The whole of the kept rows from `first` up to `end`.
 * @param {Data} data @param {Uint8Array} kept @param {number} value
 */
export function wholeSide(data, kept, value, first = 0, end = kept.length) {
  const [weights, samples] = [new Float64Array(kept.length), new Float64Array(kept.length)];
  for (let row = first; row < end; row++) {
    weights[row] = kept[row] * data.values[value][row];
    samples[row] = kept[row] * data.rows.samples[row];
  }
  return withTotal(weights, samples);
}

/** @param {Data} data @param {Uint8Array} kept @param {number[][]} counts The rows of each run of each side. */
export function comparedSides(data, kept, counts) {
  let end = 0;
  return counts.map((ofSide) => {
    const first = end;
    const runs = ofSide.map((count) => {
      end += count;
      return wholeSide(data, kept, 0, end - count, end);
    });
    if (counts.flat().length === 2) return runs[0];
    const { weights, samples } = wholeSide(data, kept, 0, first, end);
    const means = weights.map((weight) => weight / runs.length);
    return { ...withTotal(means, samples), runs };
  });
}

/**
 * A wait that crosses an edge gives the part that is inside, as with `--from` and `--to`.
 * @param {Entries} entries @param {Uint8Array} kept @param {number[]} range
 */
export function timedSide(entries, kept, [from, to]) {
  const [weights, samples] = [new Float64Array(kept.length), new Float64Array(kept.length)];
  const { rows, starts, lengths, weights: ownWeights, samples: ownSamples } = entries;
  for (let index = 0; index < rows.length; index++) {
    const start = starts[index];
    const end = start + lengths[index];
    const row = rows[index];
    if (start >= to || (start < from && end <= from) || !kept[row]) continue;
    weights[row] += end > start ? Math.min(end, to) - Math.max(start, from) : ownWeights[index];
    samples[row] += ownSamples[index];
  }
  return withTotal(weights, samples);
}

/** @param {Float64Array} weights @param {Float64Array} samples @returns {Side} */
function withTotal(weights, samples) {
  const total = { weight: 0, samples: 0 };
  for (let row = 0; row < weights.length; row++) {
    total.weight += weights[row];
    total.samples += samples[row];
  }
  return { weights, samples, total, runs: [] };
}
