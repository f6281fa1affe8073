// The call tree, grown only where it is looked at. Its shape does not depend on weights, so a new
// range of time keeps it.

/** @import { Lists } from "./data.js" */
/** @import { Grouping } from "./frames.js" */

/**
 * @typedef {object} Branch
 * @property {number} key The frame, or -1 for the root.
 * @property {number} depth
 * @property {number} first Its rows are the tree's `order`, from here up to `end`.
 * @property {number} end
 * @property {Branch | null} parent
 * @property {Branch[] | null} children
 *
 * @typedef {{branch: Branch, left: number, width: number}} Box In shares of the graph's width.
 */

export class Tree {
  /** @param {Lists} stacks @param {Grouping} grouping @param {boolean} reverse */
  constructor(stacks, grouping, reverse) {
    const count = stacks.starts.length - 1;
    this.stacks = stacks;
    this.grouping = grouping;
    this.reverse = reverse;
    this.order = new Uint32Array(count);
    for (let row = 0; row < count; row++) this.order[row] = row;
    /** @type {Branch} */
    this.root = { key: -1, depth: 0, first: 0, end: count, parent: null, children: null };
    this.slots = new Uint32Array(count);
    this.sorted = new Uint32Array(count);
    this.counts = new Uint32Array(grouping.frames.length + 1);
  }

  /** The site of a row that is so many frames from the root, or -1. @param {number} row @param {number} depth */
  siteAt(row, depth) {
    const { starts, cells } = this.stacks;
    if (depth >= starts[row + 1] - starts[row]) return -1;
    return cells[this.reverse ? starts[row + 1] - 1 - depth : starts[row] + depth];
  }

  /** In the order of their names. It sorts the branch's rows, by counting. @param {Branch} branch */
  childrenOf(branch) {
    if (branch.children) return branch.children;
    const { order, slots, sorted, counts } = this;
    const { keys, frames } = this.grouping;
    const { first, end, depth } = branch;
    // A slot is a key plus 1, and slot 0 is for the rows that end here.
    const used = [];
    for (let at = first; at < end; at++) {
      const site = this.siteAt(order[at], depth);
      const slot = site < 0 ? 0 : keys[site] + 1;
      slots[at] = slot;
      if (counts[slot]++ === 0) used.push(slot);
    }
    /** @param {number} slot */
    const nameOf = (slot) => (slot ? frames[slot - 1].name : "");
    used.sort((a, b) => (nameOf(a) < nameOf(b) ? -1 : Number(nameOf(a) > nameOf(b)) || a - b));
    branch.children = [];
    let next = first;
    for (const slot of used) {
      const start = next;
      next += counts[slot];
      counts[slot] = start;
      if (!slot) continue;
      const key = slot - 1;
      branch.children.push({
        key,
        depth: depth + 1,
        first: start,
        end: next,
        parent: branch,
        children: null,
      });
    }
    if (used.length > 1) {
      for (let at = first; at < end; at++) sorted[counts[slots[at]]++] = order[at];
      for (let at = first; at < end; at++) order[at] = sorted[at];
    }
    for (const slot of used) counts[slot] = 0;
    return branch.children;
  }

  /** @param {Branch} branch @param {Float64Array} values By row. */
  sum({ first, end }, values) {
    const order = this.order;
    let sum = 0;
    for (let at = first; at < end; at++) sum += values[order[at]];
    return sum;
  }

  /** `sum` for many branches, until the tree next grows. @param {Float64Array} values */
  summer(values) {
    const sums = new Float64Array(this.order.length + 1);
    for (let at = 0; at < this.order.length; at++) sums[at + 1] = sums[at] + values[this.order[at]];
    return (/** @type {Branch} */ branch) => sums[branch.end] - sums[branch.first];
  }

  /**
   * Follows a path, passing over the frames that are gone or have no width now.
   * @param {number[]} path @param {Float64Array} widths
   */
  find(path, widths) {
    let branch = this.root;
    for (const key of path) {
      const child = this.childrenOf(branch).find((other) => other.key === key);
      if (child && this.sum(child, widths) > 0) branch = child;
    }
    return branch;
  }

  /**
   * The boxes at each depth, from left to right, when `top` fills the width.
   * @param {Branch} top @param {Float64Array} widths @param {number} narrowest
   */
  layOut(top, widths, narrowest) {
    /** @type {Box[][]} */
    const levels = [this.root, ...lineage(top)].map((branch) => [{ branch, left: 0, width: 1 }]);
    const whole = this.sum(top, widths);
    for (;;) {
      const level = [];
      for (const box of levels[levels.length - 1]) {
        let left = box.left;
        for (const branch of this.childrenOf(box.branch)) {
          const width = this.sum(branch, widths) / whole;
          if (width >= narrowest) level.push({ branch, left, width });
          left += width;
        }
      }
      if (!level.length) return levels;
      levels.push(level);
    }
  }
}

/** The branches from the root, which is left out, to this one. @param {Branch} last */
export function lineage(last) {
  const branches = [];
  for (let branch = last; branch.parent; branch = branch.parent) branches.push(branch);
  return branches.reverse();
}
