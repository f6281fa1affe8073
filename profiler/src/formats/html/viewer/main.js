// Starts the page, and redraws it whenever the state changes.

import { renderAbout } from "./about.js";
import { Chooser } from "./chooser.js";
import { unpack } from "./data.js";
import { renderDetails, toggleName } from "./details.js";
import { byId, inputById } from "./dom.js";
import { Flame } from "./flame.js";
import { Model } from "./model.js";
import { Store } from "./state.js";
import { Table } from "./table.js";
import { Timeline } from "./timeline.js";
import { Toolbar } from "./toolbar.js";

/** @import { Data } from "./data.js" */

const TABS = ["flame", "functions", "about"];
const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");

class Page {
  /** @param {Data} data */
  constructor(data) {
    const model = new Model(data, new Store(data.header, () => this.render()));
    const { entries, header } = data;
    this.model = model;
    this.toolbar = new Toolbar(model);
    this.chooser = new Chooser(model);
    this.flame = new Flame(model);
    this.table = new Table(model);
    this.timeline = entries && header.time ? new Timeline(model, entries, header.time) : null;
    renderAbout(header);
    PREFERS_DARK.onchange = () => this.render();
    addEventListener("resize", () => this.render());
    addEventListener("keydown", (event) => this.onKey(event));
    addEventListener("pointerdown", ({ target }) => {
      const chooser = byId("chooser");
      if (target instanceof Node && !chooser.contains(target)) chooser.removeAttribute("open");
    });
  }

  render() {
    const { model } = this;
    const { state } = model;
    if (!TABS.includes(state.tab)) state.tab = TABS[0];
    document.documentElement.dataset.theme =
      state.theme || (PREFERS_DARK.matches ? "dark" : "light");
    document.body.dataset.tab = state.tab;
    const whyEmpty = this.whyEmpty();
    document.body.classList.toggle("empty", whyEmpty !== "");
    byId("why-empty").textContent = whyEmpty;
    byId("time").hidden = !model.isTimed;
    this.toolbar.render();
    this.chooser.render();
    if (state.tab === "about") return;
    if (model.isTimed) this.timeline?.render();
    if (whyEmpty) return;
    renderDetails(model);
    if (state.tab === "flame") this.flame.render();
    else this.table.render();
  }

  /** "" if there is something to show. */
  whyEmpty() {
    const { sides, data, absolute } = this.model;
    const empty = sides.filter((side) => side.total.weight === 0).length;
    if (empty === 0 || (absolute && empty < sides.length)) return "";
    if (empty < sides.length)
      return "One side has none, so it has no shares. Absolute compares weights.";
    const usual = "None are in the chosen range, threads, value and filters. Back undoes a choice.";
    return data.header.sides[0].whyEmpty ?? usual;
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { model, flame } = this;
    const { key, target } = event;
    const isTyping =
      target instanceof HTMLElement && target.matches("input:not([type=checkbox]), select");
    const isFind = key === "f" && (event.ctrlKey || event.metaKey) && model.state.tab !== "about";
    const isPlain = !(isTyping || event.ctrlKey || event.metaKey || event.altKey);
    if (isFind || (isPlain && key === "/")) {
      event.preventDefault();
      inputById("search").select();
      return byId("search").focus();
    }
    if (key === "Escape") return this.onEscape();
    if (!isPlain) return;
    const pointed = model.state.tab === "flame" ? flame.cursor?.branch : undefined;
    const site = pointed
      ? model.picture.frames[pointed.key]?.site
      : model.data.sites[model.state.chosen];
    const list = /** @type {const} */ ({ f: "focus", h: "hide", i: "ignore" })[key];
    if (list && site && site.kind !== "task") toggleName(model, list, site.name);
    else if (key === "c" && model.state.tab === "flame") flame.copy(pointed ?? flame.layout.top);
    else if (key === "n" || key === "N") this.toolbar.nextMatch(key === "n" ? 1 : -1);
    else if (key === "?") model.update({ tab: "about" });
    else if (TABS[Number(key) - 1]) model.update({ tab: TABS[Number(key) - 1] });
  }

  /** Undoes one thing at a time. */
  onEscape() {
    const { state, update } = this.model;
    if (byId("chooser").hasAttribute("open")) {
      byId("chooser").removeAttribute("open");
      byId("chooser-label").focus();
    } else if (document.activeElement === byId("search")) {
      update({ search: "" });
      byId("flame").focus();
    } else if (state.zoom.length || state.chosen >= 0) update({ zoom: [], chosen: -1 });
    else if (state.search) update({ search: "" });
    else update(state.compare.length ? { compare: [] } : { range: [] });
  }
}

try {
  const page = new Page(await unpack(byId("profile").textContent ?? ""));
  byId("app").hidden = false;
  page.render();
  byId("loading").hidden = true;
} catch (error) {
  byId("app").hidden = true;
  byId("loading").textContent =
    `The profile cannot be shown. The file may be damaged, or the browser too old. ${error}`;
  throw error;
}
