// The chosen function's hot lines, in their source if the page has it.

import { amountRow, section } from "./details.js";
import { element, span } from "./dom.js";
import { fileName } from "./frames.js";
import { heaviest } from "./sums.js";
import { textLine } from "./tooltip.js";

/** @import { Source } from "./data.js" */
/** @import { Grouping } from "./frames.js" */
/** @import { Model } from "./model.js" */
/** @import { Tally } from "./sums.js" */

const LINES_SHOWN = 8;
const LINES_AROUND = 2;

/**
 * A line's share includes what it calls.
 * @param {Model} model @param {Grouping} lines @param {Tally[]} tallies By key of `lines`.
 */
export function hotLines(model, lines, tallies) {
  const placed = heaviest(tallies).filter((key) => lines.frames[key].site.line);
  if (!placed.length) return [];
  const { sources } = model.data.header;
  /** @param {number} key */
  const amountsOf = (key) => tallies.map((tally) => tally.at(key));
  const keys = placed.slice(0, LINES_SHOWN);
  const rows = keys.map((key) => {
    const { file, line } = lines.frames[key].site;
    const place = element("span", { className: "place", title: file }, `${fileName(file)}:${line}`);
    return amountRow(model, place, amountsOf(key));
  });
  if (placed.length > keys.length) {
    rows.push(textLine("muted more", `and ${placed.length - keys.length} more`));
  }
  const { file } = lines.frames[keys[0]].site;
  if (!sources || !Object.hasOwn(sources, file)) {
    const reason = sources ? "The source file could not be read." : "--embed-source adds the text.";
    return [section("Hot lines", [...rows, textLine("muted more", reason)])];
  }
  const inFile = placed.filter((key) => lines.frames[key].site.file === file);
  const hot = new Map(inFile.map((key) => [lines.frames[key].site.line, key]));
  const listing = excerpt(sources[file], [...hot.keys()].slice(0, LINES_SHOWN), (line, code) => {
    const key = hot.get(line);
    return key === undefined ? textLine("row", code) : amountRow(model, code, amountsOf(key));
  });
  return [section("Hot lines", rows), section(`Source of ${fileName(file)}`, listing)];
}

/** @param {Source} source @param {number[]} hot @param {(line: number, code: Node) => HTMLElement} rowOf */
function excerpt({ lines, isNewer }, hot, rowOf) {
  const near = hot.flatMap((line) =>
    Array.from({ length: 2 * LINES_AROUND + 1 }, (_, offset) => line + offset - LINES_AROUND),
  );
  const numbers = [...new Set(near)].filter((line) => line in lines).sort((a, b) => a - b);
  const indent = Math.min(
    ...numbers.map((line) => lines[line].search(/\S/)).filter((at) => at >= 0),
  );
  const rows = numbers.map((line, index) => {
    const code = span("code", span("number", `${line}`), lines[line].slice(indent));
    code.title = lines[line].trim();
    const row = rowOf(line, code);
    row.classList.add("source");
    row.classList.toggle("gap", index > 0 && numbers[index - 1] < line - 1);
    return row;
  });
  const warning = "The file is newer than the recording, so its lines may have moved.";
  return isNewer ? [textLine("warning more", warning), ...rows] : rows;
}
