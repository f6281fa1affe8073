// Drawing the timeline: its axis, the activity of all threads, and their lanes.

import { themed } from "./colours.js";

/** @import { Activity, Bins } from "./lanes.js" */

export const LANE_HEIGHT = 18;
export const AXIS_HEIGHT = 18;
const MINUTE = 60e6;
/** Past this, the axis shows the time of day. */
const LONGEST_OFFSET = 5 * MINUTE;
const LONG_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440].map((n) => n * MINUTE);

/** Places times across a width. */
export class Scale {
  /** @param {number[]} window @param {number} width @param {number | null} start The recording's, in milliseconds. */
  constructor([from, to], width, start) {
    this.from = from;
    this.to = to;
    this.width = width;
    this.clock = to - from > LONGEST_OFFSET ? start : null;
  }

  /** @param {number} time */
  x(time) {
    return ((time - this.from) / (this.to - this.from)) * this.width;
  }

  /** @param {number} x */
  timeAt(x) {
    return this.from + Math.min(Math.max(x / this.width, 0), 1) * (this.to - this.from);
  }

  /** A time, no finer than `step`. @param {number} time @param {number} step */
  label(time, step = (this.to - this.from) / this.width) {
    if (this.clock === null) {
      const digits = Math.min(Math.max(Math.ceil(6 - Math.log10(step)), 0), 6);
      return `${(time / 1e6).toFixed(digits)} s`;
    }
    const date = new Date(this.clock + time / 1000);
    if (step >= 720 * MINUTE)
      return date.toLocaleString([], { dateStyle: "short", timeStyle: "short" });
    return date.toTimeString().slice(0, step < MINUTE ? 8 : 5);
  }
}

/** @param {CanvasRenderingContext2D} context @param {Scale} scale @param {number} height */
export function paintAxis(context, scale, height) {
  const rough = Math.max((scale.to - scale.from) / (scale.width / 70), 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const decimal = [1, 2, 5, 10].map((times) => times * power);
  const steps = scale.clock === null ? decimal : [...LONG_STEPS, ...decimal];
  const step = steps.find((length) => length >= rough) ?? rough;
  const zone = new Date(scale.clock ?? 0).getTimezoneOffset() * MINUTE;
  const origin = scale.clock === null ? 0 : Math.round(scale.clock) * 1000 - zone;
  context.font = `11px ${themed("font")}`;
  const [rule, muted] = [themed("rule"), themed("muted")];
  const first = Math.ceil((origin + scale.from) / step) * step - origin;
  for (let time = first; time < scale.to; time += step) {
    const [x, label] = [
      Math.round(scale.x(time)),
      scale.label(time + 1000 * Number(!!origin), step),
    ];
    context.fillStyle = rule;
    context.fillRect(x, 2, 1, height);
    context.fillStyle = muted;
    if (x + 4 + context.measureText(label).width < scale.width) context.fillText(label, x + 4, 12);
  }
}

/** The greatest weight of a bin, for each microsecond of it. @param {Bins} bins @param {Activity} activity */
export function peakOf({ edges }, { running, runnable }) {
  /** @param {number} peak @param {number[]} edge @param {number} bin */
  const higher = (peak, [from, to], bin) =>
    Math.max(peak, (running[bin] + runnable[bin]) / (to - from));
  return edges.reduce(higher, 0);
}

/**
 * Stacks the states in each bin, from the bottom up.
 * @param {CanvasRenderingContext2D} context @param {Scale} scale @param {Bins} bins
 * @param {Activity} activity
 * @param {{bottom: number, height: number, peak: number, withBlocked: boolean, busy: string}} track
 */
export function paintTrack(context, scale, bins, activity, track) {
  const { running, runnable, blocked, matched } = activity;
  const below = new Float64Array(bins.edges.length);
  /** @param {Float64Array} sums @param {string} colour @param {number} most The share of the height. */
  const layer = (sums, colour, most = 1) => {
    context.fillStyle = themed(colour);
    bins.edges.forEach(([from, to], bin) => {
      const share = Math.min(sums[bin] / (to - from) / track.peak, 1);
      if (!(share > 1e-6)) return;
      const height = Math.min(Math.max(share * track.height * most, 1), track.height - below[bin]);
      const [left, right] = [Math.round(scale.x(from)), Math.round(scale.x(to))];
      const width = right - left > 5 ? right - left - 1 : Math.max(right - left, 1);
      below[bin] += height;
      context.fillRect(left, track.bottom - below[bin], width, height);
    });
  };
  layer(running, track.busy);
  layer(runnable, "runnable");
  if (track.withBlocked) layer(blocked, "blocked");
  below.fill(0);
  if (track.withBlocked) layer(matched, "match-strong", 0.3);
  else if (track.busy === "activity") layer(matched, "match-strong");
}
