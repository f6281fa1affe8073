// The timeline: choosing one range of time or two, a thread, or a wait.

import { blankCanvas, button, byId, inputById, memo } from "./dom.js";
import { counted, timeText } from "./figures.js";
import { activityOf, evenBins, lanesOf, periodBins, waitAt } from "./lanes.js";
import { paintLive } from "./live.js";
import { describeMoment } from "./moment.js";
import { shifted, snapped, stretched } from "./ranges.js";
import { hideTooltip, showTooltip, textLine } from "./tooltip.js";
import { AXIS_HEIGHT, LANE_HEIGHT, paintAxis, paintTrack, peakOf, Scale } from "./tracks.js";

/** @import { Entries, Time } from "./data.js" */
/** @import { Lane } from "./lanes.js" */
/** @import { Model } from "./model.js" */

const OVERVIEW_HEIGHT = 62;
/** In pixels. A shorter drag is a click. */
const SHORTEST_DRAG = 3;
const RANGES = /** @type {const} */ (["range", "compare"]);

export class Timeline {
  /** Where a drag began. @type {number | null} */
  anchor = null;

  /** @param {Model} model @param {Entries} entries @param {Time} time */
  constructor(model, entries, time) {
    this.model = model;
    this.entries = entries;
    this.time = time;
    this.lanes = lanesOf(model.data, entries);
    this.labels = this.lanes.map((lane) => button(lane.label, lane.title, () => this.choose(lane)));
    for (const label of this.labels) byId("lane-labels").append(label);
    byId("overview-label").textContent = counted(this.lanes.length, "thread");
    // One thread's lane would only repeat the overview.
    byId("lanes").classList.toggle("needless", this.lanes.length === 1 && !model.data.hasWaits);
    this.live = model.data.header.sides[0].live;
    byId("live").hidden = !this.live;
    byId("states").hidden = !model.data.hasWaits;
    /** Paints only if one of its arguments is new. */
    this.paintFor = memo((/** @type {unknown[]} */ ..._inputs) => this.paint());
    byId("lanes").onscroll = () => this.paintLanes();
    for (const id of ["overview-canvas", "live-canvas", "lanes-canvas"]) this.listen(byId(id));
    byId("overview-canvas").onkeydown = (event) => this.onKey(event);
    byId("time-clear").onclick = () => model.update({ range: [], compare: [] });
    byId("time-in").onclick = () => model.update({ window: model.state.range });
    byId("time-out").onclick = () => model.update({ window: [] });
    for (const name of RANGES) {
      const inputs = [inputById(`${name}-from`), inputById(`${name}-to`)];
      byId(`${name}-inputs`).onchange = () => {
        const [from, to] = inputs.map((input) => Math.round(input.valueAsNumber * 1e6));
        const range = snapped(this.time, [
          Math.max(from || 0, 0),
          Number.isNaN(to) ? time.span : to,
        ]);
        if (Number.isNaN(from) && Number.isNaN(to)) model.update({ [name]: [] });
        else if (range[0] < range[1]) model.update({ [name]: range });
      };
    }
  }

  get window() {
    const { window } = this.model.state;
    return window.length ? window : [0, this.time.span];
  }

  get scale() {
    const width = Math.max(byId("lanes").clientWidth - byId("lane-labels").offsetWidth, 1);
    return new Scale(this.window, width, this.model.data.header.sides[0].start);
  }

  get bins() {
    const { window, model, time } = this;
    if (time.cells.length) return periodBins(time.cells);
    if (model.data.hasWaits) return evenBins(window, this.scale.width);
    // A bin must be long enough for a few samples, or the picture is mostly noise.
    const { unit, nanoseconds } = model.measures[0];
    const period = unit === "samples" ? (nanoseconds ?? 0) / 1000 : 0;
    const shortest = Math.max(5 * period, time.step, 1);
    const count = Math.min(this.scale.width / 3, Math.max((window[1] - window[0]) / shortest, 12));
    return evenBins(window, Math.ceil(count));
  }

  render() {
    const { state, kept, found } = this.model;
    const chosen = new Set(state.tasks);
    this.lanes.forEach((lane, index) => {
      this.labels[index].ariaPressed = String(lane.tasks.some((task) => chosen.has(task)));
    });
    const theme = document.documentElement.dataset.theme;
    this.paintFor(state.window, kept, found, this.scale.width, theme);
    for (const name of RANGES) {
      this.showRange(name, state[name]);
      const [from, to = this.time.span] = state[name];
      inputById(`${name}-from`).value = from === undefined ? "" : `${from / 1e6}`;
      inputById(`${name}-to`).value = to === this.time.span ? "" : `${to / 1e6}`;
    }
    const hasRange = state.range.length > 0;
    byId("time-clear").hidden = byId("compare-inputs").hidden = !hasRange;
    byId("time-in").hidden = !hasRange || state.window.join() === state.range.join();
    byId("time-out").hidden = !state.window.length;
    const hints = ["Drag to choose a range.", "Drag a second range to compare.", ""];
    const hint = hints[hasRange ? 1 + Number(state.compare.length > 0) : 0];
    const { step, most } = this.time;
    const coarse = `Times are rounded to ${timeText(step * 1000)}: there were over ${most / 1e6} million.`;
    byId("time-hint").textContent = step ? `${coarse} ${hint}` : hint;
  }

  /** @param {string} name @param {number[]} range */
  showRange(name, range) {
    const [band, { scale }] = [byId(`${name}-band`), this];
    const [left, right] = range.map((time) => Math.min(Math.max(scale.x(time), 0), scale.width));
    band.hidden = !range.length || range[1] <= scale.from || range[0] >= scale.to;
    band.style.translate = `${left}px`;
    band.style.width = `${Math.max(right - left, 1)}px`;
  }

  /** @param {Lane[]} lanes */
  activity(lanes, bins = this.bins) {
    return activityOf(this.model.data, lanes, bins, this.model.passing, this.model.found?.rows);
  }

  /** @param {Lane} lane */
  isChosen(lane) {
    const { tasks } = this.model.state;
    return !tasks.length || lane.tasks.some((task) => tasks.includes(task));
  }

  paint() {
    const { scale, bins } = this;
    const context = blankCanvas("overview-canvas", scale.width, OVERVIEW_HEIGHT);
    paintAxis(context, scale, OVERVIEW_HEIGHT);
    const chosen = this.lanes.filter((lane) => this.isChosen(lane));
    const activity = this.activity(chosen, bins);
    const { hasWaits } = this.model.data;
    const peak = Math.max(peakOf(bins, activity), Number(hasWaits));
    const height = OVERVIEW_HEIGHT - AXIS_HEIGHT;
    const busy = hasWaits ? "running" : "activity";
    const track = { bottom: OVERVIEW_HEIGHT, height, peak, withBlocked: false, busy };
    paintTrack(context, scale, bins, activity, track);
    if (this.live) paintLive(this.live, scale);
    this.paintLanes();
  }

  /** Only those in sight, all to one scale. */
  paintLanes() {
    const { scale, bins } = this;
    const { scrollTop, clientHeight } = byId("lanes");
    const { hasWaits } = this.model.data;
    const context = blankCanvas("lanes-canvas", scale.width, clientHeight);
    const first = Math.floor(scrollTop / LANE_HEIGHT);
    const lanes = this.lanes.slice(first, Math.ceil((scrollTop + clientHeight) / LANE_HEIGHT));
    const activities = lanes.map((lane) => this.activity([lane], bins));
    const all =
      first && !hasWaits ? [this.activity([this.lanes[0]], bins), ...activities] : activities;
    const peak = hasWaits ? 1 : Math.max(...all.map((activity) => peakOf(bins, activity)));
    const busy = hasWaits ? "running" : "activity";
    lanes.forEach((lane, index) => {
      context.globalAlpha = this.isChosen(lane) ? 1 : 0.25;
      const bottom = Math.round((first + index + 1) * LANE_HEIGHT - scrollTop - 1);
      const track = { bottom, height: LANE_HEIGHT - 4, peak, withBlocked: hasWaits, busy };
      paintTrack(context, scale, bins, activities[index], track);
    });
  }

  /** Shows the thread alone, or all again. @param {Lane} lane */
  choose(lane) {
    const isAlone = this.model.state.tasks.join() === lane.tasks.join();
    this.model.update({ tasks: isAlone ? [] : lane.tasks });
  }

  /** A drag that is clear of the first range makes the second. @param {PointerEvent} event */
  dragged(event) {
    const { scale, model } = this;
    const grain = 10 ** Math.max(Math.floor(Math.log10((scale.to - scale.from) / scale.width)), 0);
    const edges = [this.anchor ?? 0, event.offsetX].sort((a, b) => a - b);
    const [from, to] = edges.map((x) => scale.timeAt(x) / grain);
    const range = snapped(this.time, [Math.floor(from) * grain, Math.ceil(to) * grain]);
    const first = model.state.range;
    const isSecond =
      first.length && (event.shiftKey || range[0] >= first[1] || range[1] <= first[0]);
    const isDrag = edges[1] - edges[0] >= SHORTEST_DRAG && range[0] < range[1];
    return { name: RANGES[isSecond ? 1 : 0], range, isDrag };
  }

  /** @param {HTMLElement} canvas */
  listen(canvas) {
    canvas.onpointerdown = (event) => {
      if (event.button) return;
      this.anchor = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (this.anchor === null)
        return showTooltip(event.clientX, event.clientY, describeMoment(this, this.under(event)));
      const { name, range, isDrag } = this.dragged(event);
      if (!isDrag) return;
      for (const other of RANGES)
        this.showRange(other, other === name ? range : this.model.state[other]);
      showTooltip(event.clientX, event.clientY, [
        textLine("", timeText((range[1] - range[0]) * 1000)),
      ]);
    };
    canvas.onpointerup = (event) => {
      if (this.anchor === null) return;
      const { name, range, isDrag } = this.dragged(event);
      const { lane, wait } = this.under(event);
      this.anchor = null;
      hideTooltip();
      if (isDrag || this.time.cells.length) {
        if (range[0] < range[1]) this.model.update({ [name]: range });
      } else if (lane && wait >= 0) {
        const start = this.entries.starts[wait];
        const times = [start, start + this.entries.lengths[wait]];
        this.model.update({ range: times, compare: [], tasks: lane.tasks });
      } else {
        this.model.update({ range: [], compare: [] });
      }
    };
    canvas.onpointerleave = hideTooltip;
    canvas.onpointercancel = () => {
      this.anchor = null;
      this.render();
    };
  }

  /** @param {PointerEvent} event */
  under(event) {
    const time = this.scale.timeAt(event.offsetX);
    const index = Math.floor((event.offsetY + byId("lanes").scrollTop) / LANE_HEIGHT);
    const lane = event.target === byId("lanes-canvas") ? this.lanes[index] : undefined;
    return { time, lane, wait: lane ? waitAt(this.entries, lane, time) : -1 };
  }

  /** Arrows move the last range by its length; with Shift they move its end. @param {KeyboardEvent} event */
  onKey(event) {
    const direction = ["ArrowLeft", "", "ArrowRight"].indexOf(event.key) - 1;
    if (Math.abs(direction) !== 1 || event.altKey) return;
    event.preventDefault();
    const { state } = this.model;
    const name = state.compare.length ? "compare" : "range";
    const move = event.shiftKey ? stretched : shifted;
    const range = move(this.time, this.window, state[name], direction);
    if (range[0] < range[1]) this.model.update({ [name]: range });
  }
}
