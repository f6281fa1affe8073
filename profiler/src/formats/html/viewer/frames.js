// What makes two sites the same frame: the groupings of profile/view.rs.

/** @import { Site } from "./data.js" */

/**
 * @typedef {object} Frame
 * @property {string} name
 * @property {string} module The file's name, if the grouping tells modules apart.
 * @property {Site} site The first that is this frame.
 * @property {number} siteId
 *
 * @typedef {object} Grouping
 * @property {Int32Array} keys For each site, an index into `frames`; or -1 for a task in a table.
 * @property {Frame[]} frames
 *
 * @typedef {"picture" | "pictureLines" | "name" | "function" | "line" | "module"} GroupBy
 */

/** @param {string} path */
export function fileName(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}

/** @param {Site[]} sites @param {GroupBy} by @returns {Grouping} */
export function group(sites, by) {
  const isPicture = by.startsWith("picture");
  const withLine = by === "line" || by === "pictureLines";
  const homes = by === "function" || by === "line" ? homeModules(sites) : null;
  const keys = new Int32Array(sites.length).fill(-1);
  /** @type {Frame[]} */
  const frames = [];
  /** By name, since long names are slow to join into one key. @type {Map<string, Map<string, number>>} */
  const known = new Map();
  sites.forEach((site, siteId) => {
    if (site.kind === "task" && !isPicture) return;
    let base = by === "module" ? moduleName(site) : site.name;
    let place = withLine && site.line ? ` (${fileName(site.file)}:${site.line})` : "";
    // A script function's name ends in its file already.
    if (place && site.language && base.endsWith(")")) {
      [base, place] = [base.slice(0, -1), `:${site.line})`];
    }
    const module = homes ? fileName(site.module || homes.get(site.name) || "") : "";
    const rest = by === "module" ? "" : `${roleOf(site, isPicture)}/${module}/${place}`;
    const variants = known.get(base) ?? new Map();
    known.set(base, variants);
    if (!variants.has(rest)) {
      variants.set(rest, frames.length);
      frames.push({ name: base + place, module, site, siteId });
    }
    keys[siteId] = variants.get(rest);
  });
  return { keys, frames };
}

/** @param {Site} site @param {boolean} isPicture */
export function roleOf(site, isPicture) {
  const isInlined = isPicture && site.inlined && site.kind !== "kernel";
  return isInlined ? "inlined" : site.kind;
}

/** @param {Site} site */
function moduleName(site) {
  if (site.kind === "marker") return site.name;
  return fileName(site.module) || (site.kind === "user" ? "[unknown]" : `[${site.kind}]`);
}

/**
 * The module of each function that has just one, for frames from a folded file that was merged in.
 * @param {Site[]} sites
 */
function homeModules(sites) {
  /** @type {Map<string, string>} */
  const homes = new Map();
  if (!sites.some((site) => site.kind === "user" && !site.module)) return homes;
  for (const { name, module } of sites) {
    if (module) homes.set(name, (homes.get(name) ?? module) === module ? module : "");
  }
  return homes;
}
