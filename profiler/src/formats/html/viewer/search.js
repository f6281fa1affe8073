// Which frames and rows match the search, and where they are in the graph.

import { listsWith } from "./stacks.js";

/** @import { Lists } from "./data.js" */
/** @import { Grouping } from "./frames.js" */
/** @import { Tree } from "./tree.js" */

/**
 * @typedef {object} Found
 * @property {Uint8Array} frames By key, 1 for a match.
 * @property {Uint8Array} rows
 * @property {string} error Why the text is not a regular expression, or "".
 */

/**
 * Case never matters.
 * @param {Lists} stacks @param {Grouping} grouping @param {string} text @param {boolean} isRegex
 * @returns {Found | null}
 */
export function searchFrames(stacks, grouping, text, isRegex) {
  if (!text.trim()) return null;
  const frames = new Uint8Array(grouping.frames.length);
  let error = "";
  try {
    const source = isRegex ? text : text.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    const pattern = new RegExp(source, "i");
    grouping.frames.forEach((frame, key) => {
      frames[key] = Number(pattern.test(frame.name));
    });
  } catch (thrown) {
    error = `${thrown}`.replace(/^.*: /, "");
  }
  const sites = new Uint8Array(grouping.keys.length);
  for (let site = 0; site < sites.length; site++) sites[site] = frames[grouping.keys[site]] ?? 0;
  return { frames, rows: listsWith(stacks, sites), error };
}

/**
 * A row for each outermost matching frame of the graph, the widest frame first.
 * @param {Tree} tree @param {Found} found @param {Float64Array} widths
 */
export function matchingRows(tree, found, widths) {
  /** @type {Map<string, {row: number, width: number}>} */
  const places = new Map();
  for (let row = 0; row < widths.length; row++) {
    if (!found.rows[row] || !widths[row]) continue;
    const path = pathToMatch(tree, found, row).join();
    const place = places.get(path) ?? { row, width: 0 };
    place.width += widths[row];
    places.set(path, place);
  }
  return [...places.values()].sort((a, b) => b.width - a.width).map(({ row }) => row);
}

/** @param {Tree} tree @param {Found} found @param {number} row One that matches. */
export function pathToMatch(tree, found, row) {
  const path = [];
  do path.push(tree.grouping.keys[tree.siteAt(row, path.length)]);
  while (!found.frames[path[path.length - 1]]);
  return path;
}
