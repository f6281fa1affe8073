// Telling a change from sampling noise, with the tests of `profiler diff`.

import { figure, fixed, percent } from "./figures.js";

/** @import { Header, HeapSampling, Measure } from "./data.js" */
/** @import { Amount, Side } from "./selection.js" */

/**
 * @typedef {object} Change
 * @property {number} before A share, or with `absolute` a weight.
 * @property {number} after
 * @property {boolean} isNoise
 */

/** The two-sided 99% point of the normal distribution. */
const Z_99 = 2.576;
/** The test needs this many samples with a function, and as many without it. */
const FEWEST_SAMPLES = 5;
/** It stands for none, and can be divided by. */
const LEAST_VARIANCE = 1e-6;

/** Without counts of samples, nothing counts as noise. @param {Side[]} sides */
export function knowsNoise(sides) {
  return sides.every(({ total }) => total.samples > 0 || total.weight === 0);
}

/**
 * How many equal samples would give an amount as precisely, as in profile/heap.rs.
 * @param {Amount} amount @param {Side} side @param {HeapSampling | null} heap @param {Measure} measure
 */
function effectiveSamples(amount, side, heap, { unit }) {
  if (!heap) return amount.samples;
  const sum = amount.weight * Math.max(side.runs.length, 1);
  // A share's part may have only small blocks, however few samples the whole has.
  const samples = amount === side.total ? Infinity : amount.samples;
  const variance =
    unit === "bytes"
      ? Math.min(sum, samples * heap.distance) * (heap.distance - 1)
      : Math.max(sum ** 2 / Math.max(samples, 1) - sum, sum * heap.variancePerObject);
  return sum ** 2 / Math.max(variance, LEAST_VARIANCE);
}

/**
 * With several runs, a change is also noise if their spread explains it.
 * @param {Amount[]} amounts @param {Side[]} sides @param {boolean} absolute
 * @param {Header} header @param {number} value
 */
export function changeOf(amounts, sides, absolute, header, value) {
  const { criticalValue = 0, sides: recordings } = header;
  const measure = recordings[0].measures[value];
  /** @param {Amount} amount @param {number} side */
  const samplesOf = (amount, side) =>
    effectiveSamples(amount, sides[side], (recordings[side] ?? recordings[0]).heap, measure);
  const change = changeBySamples(amounts, sides, absolute, samplesOf);
  if (!sides[0].runs.length || (change.isNoise && measure.isSampled)) return change;
  const values = amounts.map(({ runs = [] }, side) =>
    runs.map((weight, run) =>
      absolute ? weight : percent(weight, sides[side].runs[run].total.weight),
    ),
  );
  /** @param {number[]} numbers */
  const added = (numbers) => numbers.reduce((sum, number) => sum + number, 0);
  const means = values.map((runs) => added(runs) / runs.length);
  const squares = added(
    values.flatMap((runs, side) => runs.map((value) => (value - means[side]) ** 2)),
  );
  const [first, second] = values.map((runs) => runs.length);
  const error = Math.sqrt((squares / Math.max(first + second - 2, 1)) * (1 / first + 1 / second));
  return { ...change, isNoise: Math.abs(means[1] - means[0]) <= criticalValue * error };
}

/**
 * @param {Amount[]} amounts @param {Side[]} sides @param {boolean} absolute
 * @param {(amount: Amount, side: number) => number} samplesOf @returns {Change}
 */
function changeBySamples(amounts, sides, absolute, samplesOf) {
  if (absolute) {
    const [before, after] = amounts.map(({ weight }) => weight);
    const variances = amounts.map(
      (amount, side) => amount.weight ** 2 / Math.max(samplesOf(amount, side), 1),
    );
    const isSmall = Math.abs(after - before) <= Z_99 * Math.sqrt(variances[0] + variances[1]);
    return { before, after, isNoise: knowsNoise(sides) && isSmall };
  }
  const [before, after] = amounts.map(({ weight }, side) =>
    percent(weight, sides[side].total.weight),
  );
  const [first, second] = sides.map(({ total }, side) => samplesOf(total, side));
  const pooled = ((before / 100) * first + (after / 100) * second) / (first + second);
  const spread = Math.sqrt(Math.max(pooled * (1 - pooled) * (1 / first + 1 / second), 0) || 0);
  const tooFew = Math.min(pooled, 1 - pooled) * (first + second) < FEWEST_SAMPLES;
  const isSmall = tooFew || Math.abs(after - before) / 100 <= Z_99 * spread;
  return { before, after, isNoise: knowsNoise(sides) && isSmall };
}

/** `+1.25`, or `-3.0 ms~` if it is noise. @param {Change} change @param {Measure | null} absolute */
export function changeText({ before, after, isNoise }, absolute) {
  const text = absolute
    ? figure(absolute, Math.abs(Math.round(after) - Math.round(before)))
    : fixed(Math.abs(after - before), 2);
  return `${after < before ? "-" : "+"}${text}${isNoise ? "~" : ""}`;
}

/** The class that colours a change. @param {Change} change */
export function trendOf({ before, after, isNoise }) {
  if (isNoise || before === after) return "noise";
  return after > before ? "grew" : "shrank";
}
