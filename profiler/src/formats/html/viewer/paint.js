// Drawing the flame graph's boxes.

import { trendOf } from "./change.js";
import { changeColour, frameColour, hueOf, isDark, plainColour, themed } from "./colours.js";
import { RUNNING } from "./data.js";
import { fitted } from "./names.js";

/** @import { Model } from "./model.js" */
/** @import { Box, Branch } from "./tree.js" */

export const ROW_HEIGHT = 19;
/** A frame that waits for this much of its time is drawn as waiting. */
const WAITING_SHARE = 0.9;
const FAINT = 0.42;
const LABEL_PADDING = 4;
const NARROWEST_LABEL = 26;

/** @typedef {ReturnType<typeof looksOf>} Looks */

/** What is known of each box that has been laid out. @param {Model} model */
export function looksOf(model) {
  const { tree, sides, data, isDiff } = model;
  const { frames } = tree.grouping;
  const summers = sides.map((side) => [
    tree.summer(side.weights),
    tree.summer(side.samples),
    ...side.runs.map((run) => tree.summer(run.weights)),
  ]);
  /** @param {Branch} branch */
  const amounts = (branch) =>
    summers.map(([weight, samples, ...runs]) => ({
      weight: weight(branch),
      samples: samples(branch),
      runs: runs.map((run) => run(branch)),
    }));
  const { states } = data.rows;
  const waiting = model.measures[0].hasWaits
    ? tree.summer(sides[0].weights.map((weight, row) => (states[row] === RUNNING ? 0 : weight)))
    : () => 0;
  /** @param {Branch} branch */
  const waitingShare = (branch) => waiting(branch) / summers[0][0](branch);
  /** @param {Branch} branch */
  const name = (branch) => frames[branch.key]?.name ?? "all";
  /** @param {Branch} branch */
  const hue = (branch) => {
    if (isDiff) return trendOf(model.change(amounts(branch)));
    if (branch.key < 0) return "task";
    return hueOf(frames[branch.key].site, waitingShare(branch) >= WAITING_SHARE);
  };
  /** @param {Branch} branch @param {boolean} dark */
  const colour = (branch, dark) =>
    isDiff
      ? changeColour(hue(branch), model.change(amounts(branch)), dark)
      : frameColour(hue(branch), name(branch), dark);
  return { amounts, waitingShare, name, hue, colour };
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {object} scene
 * @param {Box[][]} scene.levels
 * @param {Looks} scene.looks
 * @param {Uint8Array | undefined} scene.matches By key.
 * @param {number} scene.zoomDepth
 * @param {number} scene.width
 * @param {number} scene.height
 * @param {(depth: number) => number} scene.topOf
 */
export function paintFlame(context, { levels, looks, matches, zoomDepth, width, height, topOf }) {
  const [dark, ink, matchColour] = [isDark(), themed("frame-ink"), themed("match")];
  context.font = `12px ${themed("font")}`;
  context.textBaseline = "middle";
  const ratio = devicePixelRatio;
  /** Most boxes are slivers, which are drawn together, in one shade for each hue. @type {Map<string, number[]>} */
  const slivers = new Map();
  levels.forEach((level, depth) => {
    const top = topOf(depth);
    if (top < -ROW_HEIGHT || top > height) return;
    for (const box of level) {
      const left = Math.round(box.left * width * ratio) / ratio;
      const right = Math.round((box.left + box.width) * width * ratio) / ratio;
      const isMatch = matches?.[box.branch.key];
      if (right - left <= 2) {
        const hue = isMatch ? "" : looks.hue(box.branch);
        if (!slivers.has(hue)) slivers.set(hue, []);
        slivers.get(hue)?.push(left, top, Math.max(right - left, 1));
        continue;
      }
      const room = right - left - 1;
      const isFaint = !isMatch && (matches || depth < zoomDepth);
      context.globalAlpha = isFaint ? FAINT : 1;
      context.fillStyle = isMatch ? matchColour : looks.colour(box.branch, dark);
      context.fillRect(left, top, room, ROW_HEIGHT - 1);
      if (room < NARROWEST_LABEL) continue;
      context.globalAlpha = isFaint ? 0.7 : 1;
      context.fillStyle = ink;
      const label = labelOf(context, looks.name(box.branch), room - 2 * LABEL_PADDING);
      context.fillText(label, left + LABEL_PADDING, top + ROW_HEIGHT / 2);
    }
  });
  for (const [hue, places] of slivers) {
    context.globalAlpha = hue && matches ? FAINT : 1;
    context.fillStyle = hue ? plainColour(hue, dark) : matchColour;
    for (let at = 0; at < places.length; at += 3) {
      context.fillRect(places[at], places[at + 1], places[at + 2], ROW_HEIGHT - 1);
    }
  }
}

/** @param {CanvasRenderingContext2D} context @param {string} name @param {number} pixels */
function labelOf(context, name, pixels) {
  for (let room = Math.floor(pixels / 5); room >= 4; ) {
    const label = fitted(name, room);
    const needed = context.measureText(label).width;
    if (needed <= pixels) return label;
    room = Math.min(label.length - 1, Math.ceil((label.length * pixels) / needed));
  }
  return "";
}
