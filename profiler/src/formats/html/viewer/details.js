// The panel at the side: the hottest functions, or the chosen one's callers, callees and lines.

import { changeText, trendOf } from "./change.js";
import { button, byId, element, fill, span, withBar } from "./dom.js";
import { figure, percent, shareText } from "./figures.js";
import { hotLines } from "./lines.js";
import { fitted } from "./names.js";
import { heaviest, sumAround } from "./sums.js";
import { frameButton, rankedKeys } from "./table.js";
import { amountLine, textLine } from "./tooltip.js";

/** @import { Frame } from "./frames.js" */
/** @import { Model } from "./model.js" */
/** @import { Amount } from "./selection.js" */
/** @import { Tally } from "./sums.js" */

const HOTTEST_SHOWN = 20;
const NEIGHBOURS_SHOWN = 8;
const NAME_ROOM = 38;

/** @param {Model} model */
export function renderDetails(model) {
  const { state } = model;
  const isModule = state.tab === "functions" && state.by === "module";
  const grouping = isModule ? model.listed : model.functions;
  const key = grouping.keys[state.chosen] ?? -1;
  byId("details").hidden = key < 0 && state.tab === "functions";
  if (key < 0) return fill(byId("details"), state.tab === "flame" ? hottest(model) : []);

  const frame = grouping.frames[key];
  const sums = model.sums(grouping);
  const lines = model.grouping("line");
  const around = model.sides.map((side) => sumAround(model.stacks, grouping, key, lines, side));
  /** @param {string} heading @param {Tally[]} tallies */
  const neighbours = (heading, tallies) => {
    // A call within a module is no step from one to another.
    const keys = heaviest(tallies).filter((other) => !isModule || other !== key);
    const rows = keys.slice(0, NEIGHBOURS_SHOWN).map((other) => {
      const amounts = tallies.map((tally) => tally.at(other));
      return frameRow(model, grouping.frames[other], amounts);
    });
    const more = keys.length - rows.length;
    if (more) rows.push(textLine("muted more", `and ${more} more`));
    return section(heading, rows.length ? rows : [textLine("muted more", "None")]);
  };
  const close = button("×", "Back to the hottest functions", () => model.update({ chosen: -1 }));
  const [own, total] = [
    sums.map((side) => side.own.at(key)),
    sums.map((side) => side.total.at(key)),
  ];
  const byLine = around.map((side) => side.byLine);
  const [callers, callees] = [
    around.map((side) => side.callers),
    around.map((side) => side.callees),
  ];
  fill(byId("details"), [
    textLine("title", element("h2", {}, frame.name), close),
    textLine("muted path", isModule ? frame.site.module : frame.module),
    amountLine(model, "Self", own),
    amountLine(model, "Total", total),
    ...(isModule ? [] : [actions(model, frame.site.name), ...hotLines(model, lines, byLine)]),
    neighbours("Callers", callers),
    neighbours("Callees", callees),
  ]);
}

/** @param {string} heading @param {Node[]} rows */
export function section(heading, rows) {
  return element("section", { ariaLabel: heading }, element("h3", {}, heading), ...rows);
}

/** @param {Model} model */
function hottest(model) {
  const { frames } = model.functions;
  const sums = model.sums(model.functions);
  const withWaits = !model.isDiff && model.measures[0].hasWaits;
  /** @param {number} key */
  const amountsOf = (key) =>
    sums.map(({ own, waits, sleeps }) => {
      const amount = own.at(key);
      const waited = waits.weights[key] + sleeps.weights[key];
      return withWaits ? { ...amount, weight: amount.weight + waited } : amount;
    });
  const keys = rankedKeys(model).filter((key) => !withWaits || frames[key].site.kind !== "marker");
  const shown = keys
    .slice(0, HOTTEST_SHOWN)
    .filter((key) => amountsOf(key).some(({ weight }) => weight));
  const rows = shown.map((key) => frameRow(model, frames[key], amountsOf(key)));
  const usual = withWaits ? "Where time is spent or waited" : "Hottest functions";
  return [section(model.isDiff ? "Largest changes in self" : usual, rows)];
}

/** @param {Model} model @param {Frame} frame @param {Amount[]} amounts */
function frameRow(model, frame, amounts) {
  const row = amountRow(model, frameButton(frame, fitted(frame.name, NAME_ROOM)), amounts);
  row.onclick = () => model.update({ chosen: frame.siteId });
  return row;
}

/** A subject with its share of the whole, or its change. @param {Model} model @param {Node} subject @param {Amount[]} amounts */
export function amountRow(model, subject, amounts) {
  const shares = amounts.map(({ weight }, side) =>
    shareText(weight, model.sides[side].total.weight),
  );
  const weights = amounts.map(({ weight }, side) => figure(model.measures[side], weight));
  const title = (model.isDiff ? shares : weights).join(" → ");
  if (model.isDiff) {
    const change = model.change(amounts);
    const moved = span(`share ${trendOf(change)}`, changeText(change, model.absolute));
    return element("div", { className: "row", title }, subject, moved);
  }
  const row = element("div", { className: "row", title }, subject, span("share", shares[0]));
  return withBar(row, percent(amounts[0].weight, model.sides[0].total.weight));
}

/** @param {Model} model @param {string} name */
function actions(model, name) {
  /** @param {"focus" | "hide" | "ignore"} list @param {string} label @param {string} title */
  const action = (list, label, title) => {
    const made = button(label, title, () => toggleName(model, list, name));
    made.ariaPressed = String(model.state[list].includes(name));
    return made;
  };
  return textLine(
    "actions",
    action("focus", "Focus", "Keep only the stacks that have this function"),
    action("hide", "Hide", "Drop this function's frames, and give their time to their callers"),
    action("ignore", "Ignore", "Drop the stacks that have this function"),
  );
}

/** @param {Model} model @param {"focus" | "hide" | "ignore"} list @param {string} name */
export function toggleName(model, list, name) {
  const names = model.state[list];
  const others = names.filter((other) => other !== name);
  model.update({ [list]: others.length < names.length ? others : [...names, name] });
}
