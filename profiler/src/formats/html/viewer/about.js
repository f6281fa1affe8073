// What was profiled, where and when, and how far the figures can be trusted.

import { byId, element, span } from "./dom.js";
import { counted, timeText } from "./figures.js";

/** @import { Gap, Header, Recording } from "./data.js" */

/** `2025-01-31 14:05:30 UTC` @param {number | null} milliseconds */
function dateText(milliseconds) {
  const date = new Date(milliseconds ?? Number.NaN).toJSON();
  return date ? `${date.replace("T", " ").slice(0, -5)} UTC` : "";
}

/** Nothing here depends on the state, so it is drawn once. @param {Header} header */
export function renderAbout(header) {
  const { sides } = header;
  const prefixes = sides.length === 2 ? ["Before: ", "After: "] : [""];
  const targets = [...new Set(sides.map((side) => side.target || "Profile"))];
  document.title = byId("title").textContent = header.title ?? targets.join(" → ");
  byId("title").title = document.title;
  const summaries = sides.map((side, index) => {
    const parts = [side.duration, side.amount, ...side.notes, side.host, dateText(side.start)];
    const caveats = side.caveats.flatMap((caveat) => [" · ", span("warning", caveat)]);
    return element("p", {}, prefixes[index] + parts.filter(Boolean).join(" · "), ...caveats);
  });
  byId("summary").replaceChildren(...summaries);
  const warnings = sides.flatMap((side) => side.warnings).length;
  byId("warnings").hidden = !warnings;
  byId("warnings").textContent = `${warnings}`;
  byId("warnings").title = counted(warnings, "warning");

  const recordings = sides.map((side, index) =>
    element("section", {}, ...describeRecording(header, side, prefixes[index].slice(0, -2))),
  );
  byId("recordings").replaceChildren(...recordings);
  byId("version").textContent = header.version;
}

/** @param {Header} header @param {Recording} side @param {string} name */
function describeRecording(header, side, name) {
  const facts = [
    ["Target", side.target],
    ["Host", side.host],
    ["Started", dateText(side.start)],
    ["Duration", side.duration ?? ""],
    ["Measured", side.amount],
    ...side.counts,
    ["Remarks", [...side.caveats, ...side.notes].join("; ")],
    ["Times", timesText(header)],
    ["Source text", header.sources ? counted(Object.keys(header.sources).length, "file") : "None"],
  ];
  const terms = facts.flatMap(([label, value]) =>
    value ? [element("dt", {}, label), element("dd", {}, value)] : [],
  );
  /** @param {string} heading @param {string[]} items */
  const list = (heading, items) => {
    const entries = items.map((item) => element("li", {}, item));
    return items.length ? [element("h3", {}, heading), element("ul", {}, ...entries)] : [];
  };
  /** @param {Gap} gap */
  const gapText = ({ share, place, remedy }) => `${share} in ${place}: ${remedy}`;
  const unknown =
    side.counts.length || side.whyEmpty
      ? []
      : ["The file does not say what was lost or truncated."];
  return [
    element("h2", {}, name || "The recording"),
    element("dl", {}, ...terms),
    ...list("Warnings", [...side.warnings, ...unknown]),
    ...list("Where stacks stop", side.truncations.map(gapText)),
    ...list("Frames with no name", side.unnamed.map(gapText)),
  ];
}

/** @param {Header} header */
function timesText({ time, sides }) {
  if (sides.length === 2) return "";
  if (!time) return "Not kept. Record with --timeline, or straight to .html.";
  if (time.step) return `Rounded to ${timeText(time.step * 1000)}, since there were so many`;
  return time.cells.length ? counted(time.cells.length, "period") : "Exact, for each sample";
}
