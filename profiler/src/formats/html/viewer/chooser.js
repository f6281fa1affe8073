// Choosing processes, threads and cgroups. Each stands for a set of tasks.

import { numbered } from "./data.js";
import { byId, element, fill, inputById, span, withBar } from "./dom.js";
import { counted, percent, shareText } from "./figures.js";
import { textLine } from "./tooltip.js";

/** @import { Task } from "./data.js" */
/** @import { Model } from "./model.js" */

const CHOICES_SHOWN = 50;

/** @type {{one: string, many: string, nameOf: (task: Task) => string}[]} */
const TASK_GROUPS = [
  { one: "process", many: "processes", nameOf: (task) => numbered(task.process, task.pid) },
  {
    one: "thread",
    many: "threads",
    nameOf: (task) => `${numbered(task.process, 0)}: ${numbered(task.thread, task.tid)}`,
  },
  { one: "cgroup", many: "cgroups", nameOf: (task) => numbered(task.cgroup, 0) },
];

export class Chooser {
  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    this.groups = TASK_GROUPS.map((kind) => {
      /** @type {Map<string, number[]>} */
      const members = new Map();
      model.data.header.tasks.forEach((task, id) => {
        const name = kind.nameOf(task);
        if (!members.get(name)?.push(id)) members.set(name, [id]);
      });
      return { ...kind, members };
    }).filter(({ members }) => members.size > 1);
    byId("chooser").hidden = !this.groups.length;
    byId("chooser").ontoggle = byId("chooser-filter").oninput = () => this.render();
    byId("chooser-all").onclick = () => model.update({ tasks: [] });
  }

  render() {
    const chosen = new Set(this.model.state.tasks);
    const threads = this.groups.find((group) => group.one === "thread") ?? this.groups[0];
    if (!threads) return;
    const count = [...threads.members.values()].filter((ids) =>
      ids.some((id) => chosen.has(id)),
    ).length;
    const all = counted(threads.members.size, threads.one, threads.many);
    byId("chooser-label").textContent = chosen.size ? `${count} of ${all}` : all;
    byId("chooser").classList.toggle("narrowed", chosen.size > 0);
    if (byId("chooser").hasAttribute("open")) this.renderChoices(chosen);
  }

  /** Shares are of the whole profile, so that the list stays still while it is used. @param {Set<number>} chosen */
  renderChoices(chosen) {
    const { data, value, update } = this.model;
    const weights = new Float64Array(data.header.tasks.length);
    data.values[value].forEach((weight, row) => {
      weights[data.rows.tasks[row]] += weight;
    });
    const whole = weights.reduce((sum, weight) => sum + weight, 0);
    const filter = inputById("chooser-filter").value.trim().toLowerCase();
    const lists = this.groups.flatMap(({ many, members }) => {
      const choices = [...members]
        .filter(([name]) => name.toLowerCase().includes(filter))
        .map(([name, ids]) => ({
          name,
          ids,
          weight: ids.reduce((sum, id) => sum + weights[id], 0),
        }))
        .sort((a, b) => b.weight - a.weight);
      /** @type {HTMLElement[]} */
      const rows = choices.slice(0, CHOICES_SHOWN).map(({ name, ids, weight }) => {
        const checked = ids.every((id) => chosen.has(id));
        const indeterminate = !checked && ids.some((id) => chosen.has(id));
        const onchange = () => {
          const own = new Set(ids);
          const others = [...chosen].filter((id) => !own.has(id));
          update({ tasks: checked ? others : [...others, ...ids] });
        };
        const box = element("input", { type: "checkbox", checked, indeterminate, onchange });
        const share = span("share", shareText(weight, whole));
        const row = element(
          "label",
          { className: "row", title: name },
          box,
          span("text", name),
          share,
        );
        return withBar(row, percent(weight, whole));
      });
      const more = choices.length - rows.length;
      if (more) rows.push(textLine("muted more", `and ${more} more: type to find one`));
      return [element("h3", {}, many), ...rows];
    });
    fill(byId("choices"), lists);
  }
}
