// What the tooltip says of a point in the timeline: a wait and its stack, or a bin's weight.

import { BLOCKED } from "./data.js";
import { quantity, timeText } from "./figures.js";
import { liveText } from "./live.js";
import { textLine } from "./tooltip.js";

/** @import { Model } from "./model.js" */
/** @import { Timeline } from "./timeline.js" */

const FRAMES_OF_A_WAIT = 12;

/** @param {Timeline} timeline @param {ReturnType<Timeline["under"]>} point */
export function describeMoment(timeline, { time, lane, wait }) {
  const { model, entries, scale, bins } = timeline;
  const title = textLine("name", lane?.title ?? "All threads");
  if (wait >= 0) {
    const row = entries.rows[wait];
    const state = model.data.rows.states[row] === BLOCKED ? "Blocked" : "Runnable";
    const length = timeText(entries.lengths[wait] * 1000);
    const when = textLine("", `${state} for ${length}, from ${scale.label(entries.starts[wait])}`);
    return [title, when, ...stackLines(model, row)];
  }
  const bin = bins.indexOf(time);
  if (model.data.hasWaits || !(time < bins.edges[bin]?.[1])) {
    const isRunning = model.data.hasAllWaits && lane && lane.from <= time && time <= lane.to;
    return [title, textLine("", `${isRunning ? "Running at " : ""}${scale.label(time)}`)];
  }
  const weight = timeline.activity(lane ? [lane] : timeline.lanes, bins).running[bin];
  const times = bins.edges[bin].map((edge) => scale.label(edge)).join(" to ");
  const live = timeline.live && !lane ? [textLine("", liveText(timeline.live, scale, time))] : [];
  return [title, textLine("", `${times}: ${quantity(model.measures[0], weight)}`), ...live];
}

/** Innermost first. Of the kernel's frames, only the way in is worth the room. @param {Model} model @param {number} row */
function stackLines({ stacks, data }, row) {
  const ids = stacks.cells.subarray(stacks.starts[row], stacks.starts[row + 1]);
  const code = Array.from(ids, (id) => data.sites[id]).filter((site) => site.kind !== "task");
  const user = code.filter((site) => site.kind === "user" || site.kind === "jit");
  const entry = code.find((site) => site.kind === "kernel" && /_sys_|fault/.test(site.name));
  const shown = (user.length ? [...user, ...(entry ? [entry] : [])] : code).reverse();
  const names = shown.slice(0, FRAMES_OF_A_WAIT).map((site) => site.name);
  if (shown.length > names.length) names.push("…");
  return names.map((name) => textLine("frame", name));
}
