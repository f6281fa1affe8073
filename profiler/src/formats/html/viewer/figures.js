// Weights and shares in words, digit for digit as `report` gives them (profile/measure.rs).

/** @import { Measure } from "./data.js" */

/**
 * `toFixed`, but an exact tie goes to the even digit, as in Rust.
 * @param {number} number @param {number} digits
 */
export function fixed(number, digits) {
  const isTie = Math.abs(number * 2 ** (digits + 1)) % 2 === 1;
  const scale = 10 ** digits;
  return (isTie ? (2 * Math.round((number * scale) / 2)) / scale : number).toFixed(digits);
}

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  return (100 * part) / Math.max(whole, 1);
}

/** @param {number} part @param {number} whole */
export function shareText(part, whole) {
  return `${fixed(percent(part, whole), 2)}%`;
}

/** @param {number} nanoseconds */
export function timeText(nanoseconds) {
  if (nanoseconds === 0) return "0 s";
  if (nanoseconds < 1e3) return `${fixed(nanoseconds, 0)} ns`;
  if (nanoseconds < 1e6) return `${fixed(nanoseconds / 1e3, 1)} µs`;
  if (nanoseconds < 1e9) return `${fixed(nanoseconds / 1e6, 1)} ms`;
  return `${fixed(nanoseconds / 1e9, 2)} s`;
}

/** `1,234.5` @param {number} number */
export function grouped(number) {
  return String(number).replace(/^\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
}

/** @param {Measure} measure */
function isTime(measure) {
  return measure.nanoseconds !== null && measure.unit !== "samples";
}

/** For a column: `1,234`, or `12.3 ms`. @param {Measure} measure @param {number} weight */
export function figure(measure, weight) {
  if (isTime(measure)) return timeText(Math.round(weight) * (measure.nanoseconds ?? 1));
  return grouped(Math.round(weight) / measure.divisor);
}

/** For a sentence: `1,234 samples`. @param {Measure} measure @param {number} weight */
export function quantity(measure, weight) {
  const text = figure(measure, weight);
  if (isTime(measure)) return text;
  return text === "1" && measure.unit === "samples" ? "1 sample" : `${text} ${measure.unit}`;
}

/** `1 thread`, `2 threads`. @param {number} count @param {string} one @param {string} many */
export function counted(count, one, many = `${one}s`) {
  return `${grouped(count)} ${count === 1 ? one : many}`;
}
