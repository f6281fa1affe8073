// The controls around the views: tabs, switches, the search, and the filters in force.

import { knowsNoise } from "./change.js";
import { isDark } from "./colours.js";
import { toggleName } from "./details.js";
import { button, byId, element, fill, inputById, memo } from "./dom.js";
import { counted, grouped, quantity, shareText } from "./figures.js";
import { matchingRows, pathToMatch } from "./search.js";

/** @import { Model } from "./model.js" */
/** @import { State } from "./state.js" */

/** These give the graph other frames or another order, so a zoom would make no sense. */
const UNZOOMING = ["reverse", "lines", "splitProcesses", "splitThreads"];

/** `data-set="KEY"` makes a button a switch for that part of the state, or with a value, a choice. */
function stateButtons() {
  return Array.from(document.querySelectorAll("button[data-set]"), (found) => {
    const control = /** @type {HTMLButtonElement} */ (found);
    return { control, key: /** @type {keyof State} */ (control.dataset.set) };
  });
}

export class Toolbar {
  matches = memo(matchingRows);
  /** Which match was last gone to, in which list. */
  visited = { rows: /** @type {number[]} */ ([]), index: -1 };

  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    for (const { control, key } of stateButtons()) {
      control.onclick = () => {
        const unzoom = UNZOOMING.includes(key) ? { zoom: [] } : {};
        model.update({ [key]: control.value || !model.state[key], ...unzoom });
      };
    }
    const search = inputById("search");
    search.oninput = () => model.update({ search: search.value }, model.state.search !== "");
    search.onkeydown = (event) => {
      if (event.key === "Enter") this.nextMatch(event.shiftKey ? -1 : 1);
    };
    byId("next").onclick = () => this.nextMatch(1);
    byId("theme").onclick = () => model.update({ theme: isDark() ? "light" : "dark" }, true);

    const { header, sites } = model.data;
    const values = header.sides[0].measures.map(({ name }, index) => new Option(name, `${index}`));
    const chooser = /** @type {HTMLSelectElement} */ (byId("value"));
    chooser.append(...values);
    chooser.hidden = values.length < 2;
    chooser.onchange = () => model.update({ value: Number(chooser.value) });
    const isUseful = {
      inlined: sites.some((site) => site.inlined),
      kernel: sites.some((site) => site.kind === "kernel"),
      runtime: sites.some((site) => site.runtime),
      lines: sites.some((site) => site.line),
      splitThreads: header.tasks.some((task) => task.thread !== header.tasks[0].thread),
      splitProcesses: header.tasks.some((task) => task.pid !== header.tasks[0].pid),
    };
    for (const { control, key } of stateButtons()) {
      const subject = control.value === "line" ? "lines" : key;
      if (subject in isUseful) control.hidden = !Reflect.get(isUseful, subject);
    }
  }

  render() {
    const { model } = this;
    const { state } = model;
    for (const { control, key } of stateButtons()) {
      control.ariaPressed = String(control.value ? state[key] === control.value : state[key]);
    }
    inputById("search").value = state.search;
    inputById("value").value = `${model.value}`;
    byId("absolute").hidden = !model.isDiff || !model.hasOneUnit;
    this.renderMatched();

    const labels = /** @type {const} */ ({
      focus: "Only with",
      ignore: "Not with",
      hide: "Hiding",
    });
    const chips = /** @type {const} */ (["focus", "ignore", "hide"]).flatMap((list) =>
      state[list].map((name) => {
        const chip = button("", `Remove this filter: ${name}`, () => toggleName(model, list, name));
        chip.append(`${labels[list]} `, element("b", {}, name), " ×");
        return chip;
      }),
    );
    fill(byId("chips"), chips);

    const totals = model.sides.map(({ total }, side) =>
      quantity(model.measures[side], total.weight),
    );
    const noise = knowsNoise(model.sides)
      ? "~ is within noise"
      : "no sample counts to judge noise by";
    const both = `${totals[0]} before, ${totals[1]} after · ${noise}`;
    byId("total").textContent = model.isDiff ? both : totals[0];
  }

  renderMatched() {
    const { found, sides, state } = this.model;
    const shares = sides.map(({ weights, total }) => {
      let matched = 0;
      for (let row = 0; found && row < weights.length; row++)
        matched += found.rows[row] * weights[row];
      return { matched, text: shareText(matched, total.weight) };
    });
    const isAny = shares.some(({ matched }) => matched);
    const text = isAny ? `${shares.map((share) => share.text).join(" → ")} matched` : "No match";
    byId("matched").textContent = found?.error ? `Bad pattern: ${found.error}` : found ? text : "";
    byId("matched").classList.toggle("warning", Boolean(found?.error));
    byId("next").hidden = !isAny || state.tab !== "flame";
    byId("next").textContent = "Next";
  }

  /** Zooms to each outermost match in turn, the widest first. @param {number} step */
  nextMatch(step) {
    const { tree, found, widths, state, update } = this.model;
    if (!found || state.tab !== "flame") return;
    const rows = this.matches(tree, found, widths);
    if (!rows.length) return;
    const last = this.visited.rows === rows ? this.visited.index : Math.min(-step, 0);
    const index = (last + step + rows.length) % rows.length;
    this.visited = { rows, index };
    const zoom = pathToMatch(tree, found, rows[index]);
    update({ zoom, chosen: tree.siteAt(rows[index], zoom.length - 1) });
    byId("next").textContent = `${grouped(index + 1)} of ${counted(rows.length, "place")} ›`;
  }
}
