// The table of functions, modules or lines.

import { changeText, trendOf } from "./change.js";
import { hueOf, swatch } from "./colours.js";
import { button, byId, element, fill, span, withBar } from "./dom.js";
import { counted, figure, percent, shareText } from "./figures.js";
import { heaviest } from "./sums.js";

/** @import { Frame } from "./frames.js" */
/** @import { Model } from "./model.js" */
/** @import { Tally } from "./sums.js" */

/**
 * @typedef {object} Column
 * @property {string} id
 * @property {string} heading
 * @property {(key: number) => number | string} order
 * @property {(key: number) => HTMLElement} cell
 */

const ROWS_AT_A_TIME = 100;

export class Table {
  shown = ROWS_AT_A_TIME;

  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    byId("more-rows").onclick = () => {
      this.shown *= 4;
      this.render();
    };
  }

  render() {
    const { model } = this;
    const { listed, found, state } = model;
    const columns = [...figureColumns(model), ...nameColumns(model)];
    const sorted = columns.find((column) => column.id === state.sort);
    const ranked = rankedKeys(model).filter((key) => !found || found.frames[key]);
    const keys = sorted ? sortedBy(ranked, sorted.order, state.ascending) : ranked;

    const headings = columns.map(({ id, heading }) => {
      const isText = id === "name" || id === "module";
      const ascending = id === state.sort ? !state.ascending : isText;
      const sort = button(heading, `Sort by ${heading}`, () =>
        model.update({ sort: id, ascending }),
      );
      const direction = state.ascending ? "ascending" : "descending";
      return element("th", { className: id, ariaSort: id === state.sort ? direction : null }, sort);
    });
    const chosen = listed.keys[state.chosen];
    const rows = keys.slice(0, this.shown).map((key) => {
      const className = key === chosen ? "chosen" : "";
      const onclick = () => model.update({ chosen: listed.frames[key].siteId });
      return element("tr", { className, onclick }, ...columns.map((column) => column.cell(key)));
    });
    const head = element("thead", {}, element("tr", {}, ...headings));
    fill(byId("table"), [head, element("tbody", {}, ...rows)]);
    byId("more-rows").hidden = keys.length <= this.shown;
    byId("more-rows").textContent = `Show more of ${counted(keys.length, "row")}`;
  }
}

/** The frames that have weight, in the order of `report` or of `diff`. @param {Model} model */
export function rankedKeys(model) {
  const sums = model.sums(model.listed);
  const keys = heaviest(sums.map((side) => side.total));
  if (model.isDiff) {
    const [own, total] = [sums.map((side) => side.own), sums.map((side) => side.total)];
    const byTotal = sortedBy(keys, (key) => Math.abs(changeSize(model, total, key)), false);
    return sortedBy(byTotal, (key) => Math.abs(changeSize(model, own, key)), false);
  }
  const { own, waits, sleeps } = sums[0];
  const isByModule = model.listed === model.grouping("module");
  if (isByModule) return sortedBy(keys, (key) => own.weights[key], false);
  const bySleep = sortedBy(keys, (key) => sleeps.weights[key], false);
  return sortedBy(bySleep, (key) => own.weights[key] + waits.weights[key], false);
}

/** Noise counts for next to nothing. @param {Model} model @param {Tally[]} tallies @param {number} key */
function changeSize(model, tallies, key) {
  const { before, after, isNoise } = model.change(tallies.map((tally) => tally.at(key)));
  return (after - before) * (isNoise ? 1e-30 : 1);
}

/** @param {number[]} keys @param {Column["order"]} order @param {boolean} ascending */
function sortedBy(keys, order, ascending) {
  const sign = ascending ? 1 : -1;
  return keys
    .map((key) => ({ key, value: order(key) }))
    .sort((a, b) => sign * (a.value < b.value ? -1 : Number(a.value > b.value)))
    .map(({ key }) => key);
}

/** @param {Model} model @returns {Column[]} */
function figureColumns(model) {
  const sums = model.sums(model.listed);
  /** @param {string} id @param {string} heading @param {Tally} tally @param {number} side @param {boolean} asShare @returns {Column} */
  const column = (id, heading, tally, side, asShare) => {
    const [whole, measure] = [model.sides[side].total.weight, model.measures[side]];
    /** @param {number} key */
    const cell = (key) => {
      const weight = tally.weights[key];
      const text = asShare ? shareText(weight, whole) : figure(measure, weight);
      const made = element("td", { className: `${id} ${weight ? "" : "zero"}` }, text);
      return asShare ? withBar(made, percent(weight, whole)) : made;
    };
    return { id, heading, order: (key) => tally.weights[key], cell };
  };
  const parts = /** @type {const} */ ([
    ["own", "Self"],
    ["total", "Total"],
  ]);
  const columns = parts.flatMap(([part, heading]) => {
    const tallies = sums.map((side) => side[part]);
    if (!model.isDiff) {
      const share = column(`${part}-share`, `${heading} %`, tallies[0], 0, true);
      return [share, column(`${part}-weight`, heading, tallies[0], 0, false)];
    }
    /** @param {number} key */
    const cell = (key) => {
      const change = model.change(tallies.map((tally) => tally.at(key)));
      const title = change.isNoise ? "Within sampling noise" : "";
      return element(
        "td",
        { className: trendOf(change), title },
        changeText(change, model.absolute),
      );
    };
    /** @param {number} key */
    const order = (key) => changeSize(model, tallies, key);
    return [
      column(`${part}-before`, `${heading} before`, tallies[0], 0, !model.absolute),
      column(`${part}-after`, "after", tallies[1], 1, !model.absolute),
      { id: `${part}-change`, heading: "change", order, cell },
    ];
  });
  if (model.isDiff || model.state.by === "module") return columns;
  const { waits, sleeps } = sums[0];
  if (waits.weights.some(Boolean)) columns.push(column("waits", "Waits here", waits, 0, false));
  if (sleeps.weights.some(Boolean)) columns.push(column("sleeps", "Sleeps here", sleeps, 0, false));
  return columns;
}

/** @param {Model} model @returns {Column[]} */
function nameColumns(model) {
  const { frames } = model.listed;
  const heading = { module: "Module", line: "Line" }[model.state.by] ?? "Function";
  /** @param {number} key */
  const nameCell = (key) => element("td", { className: "name" }, frameButton(frames[key]));
  /** @param {number} key */
  const moduleCell = (key) => element("td", { className: "module" }, frames[key].module);
  /** @type {Column[]} */
  const columns = [
    { id: "name", heading, order: (key) => frames[key].name.toLowerCase(), cell: nameCell },
    { id: "module", heading: "Module", order: (key) => frames[key].module, cell: moduleCell },
  ];
  return frames.some((frame) => frame.module) ? columns : columns.slice(0, 1);
}

/** Its row takes the click. @param {Frame} frame */
export function frameButton({ name, site }, label = name) {
  const mark = swatch(hueOf({ ...site, inlined: false }));
  return element("button", { className: "frame-name", title: name }, mark, span("text", label));
}
