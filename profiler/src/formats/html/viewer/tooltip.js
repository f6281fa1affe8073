// The box that follows the pointer, and what it says of an amount.

import { changeText, trendOf } from "./change.js";
import { byId, element, span } from "./dom.js";
import { quantity, shareText } from "./figures.js";

/** @import { Model } from "./model.js" */
/** @import { Amount } from "./selection.js" */

const TOOLTIP_GAP = 14;

/** @param {number} x @param {number} y @param {Node[]} content */
export function showTooltip(x, y, content) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...content);
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const fitsBelow = y + TOOLTIP_GAP + height < innerHeight;
  const left = Math.max(Math.min(x + TOOLTIP_GAP, innerWidth - width - TOOLTIP_GAP), 0);
  const top = fitsBelow ? y + TOOLTIP_GAP : Math.max(y - TOOLTIP_GAP - height, 0);
  tooltip.style.translate = `${left}px ${top}px`;
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}

/** @param {string} className @param {(Node | string)[]} children */
export function textLine(className, ...children) {
  return element("div", { className }, ...children);
}

/** `Total  12.50%  125 samples`, or in a comparison both sides. @param {Model} model @param {string} label @param {Amount[]} amounts */
export function amountLine(model, label, amounts) {
  const parts = amounts.flatMap(({ weight }, side) => [
    side ? " → " : " ",
    element("b", {}, shareText(weight, model.sides[side].total.weight)),
    " ",
    span("muted", quantity(model.measures[side], weight)),
  ]);
  if (model.isDiff) {
    const change = model.change(amounts);
    const text = changeText(change, model.absolute).replace("~", ", within noise");
    parts.push(" ", span(trendOf(change), text));
  }
  return textLine("amount", span("label", label), ...parts);
}
