// The flame graph: pointing, zooming and copying, by mouse and by keyboard.

import { HUES, hueOf, swatch } from "./colours.js";
import { blankCanvas, byId, copyText, memo, span } from "./dom.js";
import { fileName } from "./frames.js";
import { looksOf, paintFlame, ROW_HEIGHT } from "./paint.js";
import { amountLine, hideTooltip, showTooltip, textLine } from "./tooltip.js";
import { lineage } from "./tree.js";

/** @import { Model } from "./model.js" */
/** @import { Box, Branch, Tree } from "./tree.js" */

/** In pixels. Narrower frames appear on zooming. */
const NARROWEST_BOX = 1;

export class Flame {
  scroller = byId("flame");
  /** The box that is pointed at, by either means. @type {Box | undefined} */
  cursor;

  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    this.layOut = memo(this.#layOut.bind(this));
    const { scroller } = this;
    scroller.onscroll = () => this.paint();
    scroller.onpointermove = (event) => this.point(this.boxAt(event), event);
    scroller.onpointerleave = scroller.onblur = () => this.point(undefined);
    scroller.onclick = (event) => {
      const box = this.boxAt(event);
      if (box) this.zoom(box.branch);
    };
    scroller.onkeydown = (event) => this.onKey(event);
    byId("unzoom").onclick = () => model.update({ zoom: [] });
    byId("copy").onclick = () => this.copy(this.layout.top);
  }

  get layout() {
    const { tree, widths, state } = this.model;
    return this.layOut(tree, widths, state.zoom, this.scroller.clientWidth, state.flip);
  }

  /** @param {Tree} tree @param {Float64Array} widths @param {number[]} zoom @param {number} width @param {boolean} flip */
  #layOut(tree, widths, zoom, width, flip) {
    const top = tree.find(zoom, widths);
    const levels = tree.layOut(top, widths, NARROWEST_BOX / Math.max(width, 1));
    return { top, levels, width, flip, looks: looksOf(this.model), isNew: true };
  }

  render() {
    const { scroller, layout } = this;
    byId("flame-space").style.height = `${layout.levels.length * ROW_HEIGHT}px`;
    byId("unzoom").hidden = byId("copy").hidden = !layout.top.parent;
    // The legend may wrap, and change the room that is left.
    const hues = new Set();
    for (const level of layout.levels)
      for (const box of level) hues.add(layout.looks.hue(box.branch));
    const used = Object.keys(HUES).filter((hue) => hues.has(hue));
    byId("legend").replaceChildren(...used.map((hue) => span("key", swatch(hue), HUES[hue].label)));
    if (layout.isNew) {
      layout.isNew = false;
      this.point(undefined);
      // The zoomed frame comes into sight, with a few of its callers.
      const passed = Math.max(layout.top.depth - 4, 0) * ROW_HEIGHT;
      const most = scroller.scrollHeight - scroller.clientHeight;
      scroller.scrollTop = layout.flip ? passed : most - passed;
    }
    this.paint();
  }

  /** From the top of what is in sight. @param {number} depth */
  topOf(depth) {
    const { scroller, layout } = this;
    const height = Math.max(layout.levels.length * ROW_HEIGHT, scroller.clientHeight);
    const top = layout.flip ? depth * ROW_HEIGHT : height - (depth + 1) * ROW_HEIGHT;
    return top - Math.round(scroller.scrollTop);
  }

  paint() {
    const height = this.scroller.clientHeight;
    if (!height) return;
    const { levels, looks, width, top } = this.layout;
    const first = this.topOf(0);
    const step = this.layout.flip ? ROW_HEIGHT : -ROW_HEIGHT;
    paintFlame(blankCanvas("flame-canvas", width, height), {
      levels,
      looks,
      matches: this.model.found?.frames,
      zoomDepth: top.depth,
      width,
      height,
      topOf: (depth) => first + depth * step,
    });
  }

  /** @param {MouseEvent} event */
  boxAt(event) {
    const bounds = this.scroller.getBoundingClientRect();
    const { levels, width, flip } = this.layout;
    const rows = Math.floor((event.clientY - bounds.top - this.topOf(0)) / ROW_HEIGHT);
    const x = (event.clientX - bounds.left) / width;
    return levels[flip ? rows : -rows]?.find((box) => box.left <= x && x < box.left + box.width);
  }

  /** @param {Box | undefined} box @param {MouseEvent} [event] */
  point(box, event) {
    const outline = byId("flame-cursor");
    this.cursor = box;
    outline.hidden = !box;
    if (!box) return hideTooltip();
    const { width } = this.layout;
    const top = this.topOf(box.branch.depth) + Math.round(this.scroller.scrollTop);
    outline.style.translate = `${box.left * width}px ${top}px`;
    outline.style.width = `${Math.max(box.width * width - 1, 2)}px`;
    if (!event) outline.scrollIntoView({ block: "nearest" });
    const { left, bottom } = outline.getBoundingClientRect();
    showTooltip(event?.clientX ?? left, event?.clientY ?? bottom, this.describe(box.branch));
    if (event) return;
    const lines = Array.from(byId("tooltip").children, (line) => line.textContent);
    byId("spoken").textContent = lines.join(". ");
  }

  /** @param {Branch} branch */
  describe(branch) {
    const { model } = this;
    const { tree } = model;
    const { looks } = this.layout;
    const amounts = looks.amounts(branch);
    const lines = [textLine("name", looks.name(branch)), amountLine(model, "Total", amounts)];
    if (branch.key < 0) return lines;
    if (!tree.reverse) {
      const children = tree.childrenOf(branch);
      const own = { ...branch, end: children[0]?.first ?? branch.end };
      const sums = model.sides.map(({ weights, samples, runs }) => ({
        weight: tree.sum(own, weights),
        samples: tree.sum(own, samples),
        runs: runs.map((run) => tree.sum(own, run.weights)),
      }));
      lines.push(amountLine(model, "Self", sums));
    }
    const waiting = model.isDiff ? 0 : looks.waitingShare(branch);
    if (waiting) lines.push(textLine("", `${Math.round(100 * waiting)}% of it is off the CPU`));
    const site = model.data.sites[this.heaviestSite(branch)];
    const about = [HUES[hueOf(site)].label, fileName(site.module)];
    lines.push(textLine("muted", about.filter(Boolean).join(" · ")));
    if (site.file)
      lines.push(textLine("muted", site.line ? `${site.file}:${site.line}` : site.file));
    return lines;
  }

  /** Of all the lines that a box stands for, the one with the most weight. @param {Branch} branch */
  heaviestSite(branch) {
    const { tree, widths } = this.model;
    const sums = new Map();
    let best = -1;
    for (const row of tree.order.subarray(branch.first, branch.end)) {
      const site = tree.siteAt(row, branch.depth - 1);
      sums.set(site, (sums.get(site) ?? 0) + widths[row]);
      if (best < 0 || sums.get(site) > sums.get(best)) best = site;
    }
    return best;
  }

  /** @param {Branch} branch */
  zoom(branch) {
    const chosen = branch.key < 0 ? -1 : this.heaviestSite(branch);
    this.model.update({ zoom: lineage(branch).map(({ key }) => key), chosen });
  }

  /** A frame on each line, the innermost first. @param {Branch} branch */
  copy(branch) {
    const names = lineage(branch).map(this.layout.looks.name);
    if (!this.model.state.reverse) names.reverse();
    const isCopied = copyText(`${names.join("\n")}\n`);
    const message = isCopied ? "The stack is copied" : "The browser refused to copy";
    byId("spoken").textContent = message;
    const { left, bottom } = byId(this.cursor ? "flame-cursor" : "copy").getBoundingClientRect();
    showTooltip(left, bottom, [textLine("", message)]);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { levels, top, flip } = this.layout;
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const from = this.cursor ?? levels[top.depth][0];
    const { branch } = from;
    const level = levels[branch.depth];
    if (event.key === "Enter" || event.key === " ") {
      this.zoom(branch);
      this.point(this.layout.levels[branch.depth]?.[0]);
    } else if (event.key === (flip ? "ArrowDown" : "ArrowUp")) {
      const callees = levels[branch.depth + 1]?.filter((box) => box.branch.parent === branch);
      this.point(callees?.sort((a, b) => b.width - a.width)[0] ?? from);
    } else if (event.key === (flip ? "ArrowUp" : "ArrowDown")) {
      this.point(levels[branch.depth - 1]?.find((box) => box.branch === branch.parent) ?? from);
    } else if (event.key === "ArrowLeft" || event.key === "ArrowRight") {
      this.point(level[level.indexOf(from) + (event.key === "ArrowLeft" ? -1 : 1)] ?? from);
    } else {
      return;
    }
    event.preventDefault();
  }
}
