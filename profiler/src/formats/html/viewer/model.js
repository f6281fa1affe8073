// From the data and the state to what the views show. Each step is redone only if its inputs change.

import { changeOf } from "./change.js";
import { memo } from "./dom.js";
import { group } from "./frames.js";
import { searchFrames } from "./search.js";
import { comparedSides, passingRows, rowsOfTasks, timedSide, wholeSide } from "./selection.js";
import { shapeStacks } from "./stacks.js";
import { sumFrames } from "./sums.js";
import { Tree } from "./tree.js";

/** @import { Data, Lists } from "./data.js" */
/** @import { GroupBy, Grouping } from "./frames.js" */
/** @import { Amount, Side } from "./selection.js" */
/** @import { Store } from "./state.js" */

export class Model {
  /** @type {Map<GroupBy, Grouping>} */
  #groupings = new Map();
  #stacks = memo((/** @type {string} */ shape) => shapeStacks(this.data, JSON.parse(shape)));
  #passing = memo(passingRows);
  #kept = memo(rowsOfTasks);
  #sides = memo(sidesOf);
  #widths = memo(widthsOf);
  #found = memo(searchFrames);
  #sums = memo(sumSides);
  #tree = memo((/** @type {ConstructorParameters<typeof Tree>} */ ...given) => new Tree(...given));

  /** @param {Data} data @param {Store} store */
  constructor(data, store) {
    this.data = data;
    this.store = store;
    this.update = store.update;
  }

  get state() {
    return this.store.state;
  }

  get value() {
    return this.data.values[this.state.value] ? this.state.value : this.data.header.selected;
  }

  /** What each side's weights mean. */
  get measures() {
    const recordings = this.data.header.sides;
    return this.sides.map((_, side) => (recordings[side] ?? recordings[0]).measures[this.value]);
  }

  /** Whether the chosen value has times. */
  get isTimed() {
    return this.data.entries !== null && this.value === this.data.header.selected;
  }

  get stacks() {
    const { inlined, kernel, runtime, splitProcesses, splitThreads, hide } = this.state;
    const shape = { inlined, kernel, runtime, splitProcesses, splitThreads, hide };
    return this.#stacks(JSON.stringify(shape));
  }

  /** By row, 1 if it passes the filters on functions. */
  get passing() {
    return this.#passing(this.data, this.state.focus, this.state.ignore);
  }

  /** By row, 1 if it is of a chosen task too. */
  get kept() {
    return this.#kept(this.data, this.passing, this.state.tasks);
  }

  /** One, or before and after. */
  get sides() {
    return this.#sides(this.data, this.kept, this.value, this.state.range, this.state.compare);
  }

  get isDiff() {
    return this.sides.length === 2;
  }

  /** Whether the two sides' weights are in one unit, and so can be compared as they are. */
  get hasOneUnit() {
    return new Set(this.measures.map((measure) => JSON.stringify(measure))).size === 1;
  }

  /** The measure, if weights are compared and not shares. */
  get absolute() {
    return this.state.absolute && this.hasOneUnit ? this.measures[0] : null;
  }

  /** By row, its width in the graph. */
  get widths() {
    return this.#widths(this.sides, this.absolute !== null);
  }

  get picture() {
    return this.grouping(this.state.lines ? "pictureLines" : "picture");
  }

  /** Two builds are compared by name alone, since their files' names may differ. */
  get functions() {
    return this.grouping(this.data.header.sides.length === 2 ? "name" : "function");
  }

  /** The rows of the table. Beside the graph they are always functions. */
  get listed() {
    const { tab, by } = this.state;
    const isOther = tab === "functions" && (by === "line" || by === "module");
    return isOther ? this.grouping(by) : this.functions;
  }

  get tree() {
    return this.#tree(this.stacks, this.picture, this.state.reverse);
  }

  /** The matches among the frames of the open tab. */
  get found() {
    const grouping = this.state.tab === "functions" ? this.listed : this.picture;
    return this.#found(this.stacks, grouping, this.state.search, this.state.regex);
  }

  /** @param {GroupBy} by */
  grouping(by) {
    const grouping = this.#groupings.get(by) ?? group(this.data.sites, by);
    this.#groupings.set(by, grouping);
    return grouping;
  }

  /** For each side. @param {Grouping} grouping */
  sums(grouping) {
    return this.#sums(this.data, this.stacks, grouping, this.sides);
  }

  /** @param {Amount[]} amounts */
  change(amounts) {
    return changeOf(amounts, this.sides, this.absolute !== null, this.data.header, this.value);
  }
}

/**
 * @param {Data} data @param {Uint8Array} kept @param {number} value
 * @param {number[]} range @param {number[]} compare
 */
function sidesOf(data, kept, value, range, compare) {
  const { entries, header } = data;
  if (header.runs) return comparedSides(data, kept, header.runs);
  if (!entries || !range.length || value !== header.selected) return [wholeSide(data, kept, value)];
  const ranges = compare.length ? [range, compare] : [range];
  return ranges.map((times) => timedSide(entries, kept, times));
}

/** A comparison draws both sides at once, so that what vanished is seen. @param {Side[]} sides @param {boolean} absolute */
function widthsOf(sides, absolute) {
  if (sides.length === 1) return sides[0].weights;
  const [before, after] = sides.map(({ total }) => (absolute ? 1 : 1 / Math.max(total.weight, 1)));
  return sides[0].weights.map((weight, row) => weight * before + sides[1].weights[row] * after);
}

/** @param {Data} data @param {Lists} stacks @param {Grouping} grouping @param {Side[]} sides */
function sumSides(data, stacks, grouping, sides) {
  return sides.map((side) => sumFrames(data, stacks, grouping, side));
}
