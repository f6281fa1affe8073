// Moving ranges of time. Where only periods are known, a range is always of whole ones.

/** @import { Time } from "./data.js" */

/** A key moves an edge by this share of the window. */
const KEY_STEP = 0.05;

/** @param {Time} time @param {number[]} range */
export function snapped({ cells }, [from, to]) {
  const touched = cells.filter((cell) => cell[1] > from && cell[0] < to);
  return touched.length ? [touched[0][0], touched[touched.length - 1][1]] : [from, to];
}

/**
 * The range next to this one, or with none the first. It is empty if there is no such range.
 * @param {Time} time @param {number[]} window @param {number[]} range @param {number} direction
 */
export function shifted({ cells, span }, [start, end], range, direction) {
  const [from, to] = range;
  if (cells.length) {
    if (!range.length) return cells.find((cell) => cell[1] > start) ?? [];
    const [first, last] = [cells.findIndex((cell) => cell[1] > from), lastCell(cells, to)];
    return [cells[first + direction]?.[0], cells[last + direction]?.[1]];
  }
  if (!range.length) return [start, start + Math.ceil((end - start) * KEY_STEP)];
  const shift = Math.max(direction * (to - from), -from);
  return from + shift < span ? [from + shift, to + shift] : [];
}

/** The range with its end moved. @type {typeof shifted} */
export function stretched(time, window, range, direction) {
  const [from, to] = range;
  if (!range.length) return shifted(time, window, range, direction);
  if (time.cells.length) return [from, time.cells[lastCell(time.cells, to) + direction]?.[1]];
  return [from, to + direction * Math.ceil((window[1] - window[0]) * KEY_STEP)];
}

/** @param {number[][]} cells @param {number} end */
function lastCell(cells, end) {
  return cells.findLastIndex((cell) => cell[0] < end);
}
