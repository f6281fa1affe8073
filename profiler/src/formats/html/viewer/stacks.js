// Each row's stack as it is shown: under its process, and without the frames that are switched off.

import { isInterpreted } from "./data.js";

/** @import { Data, Lists } from "./data.js" */

/**
 * @typedef {object} Shape
 * @property {boolean} inlined
 * @property {boolean} kernel
 * @property {boolean} runtime
 * @property {boolean} splitProcesses
 * @property {boolean} splitThreads
 * @property {string[]} hide
 */

/** The sites of each row, root first. Every row has code. @param {Data} data @param {Shape} shape */
export function shapeStacks(data, shape) {
  const { starts: siteStarts, cells: sites } = shownSites(data, shape);
  const { starts: from, cells: locations } = data.stacks;
  const roots = data.header.tasks.map((task, index) => {
    const { process, numbered, thread } = data.roots[index];
    const names = [];
    if (task.pid || task.process) names.push(shape.splitProcesses ? numbered : process);
    if (shape.splitThreads && (task.tid || task.thread)) names.push(thread);
    return names;
  });
  let most = 3 * data.rows.count;
  for (let at = 0; at < locations.length; at++) {
    most += siteStarts[locations[at] + 1] - siteStarts[locations[at]];
  }
  /** @param {number} at */
  const siteOf = (at) => data.sites[data.locationStarts[locations[at]]];
  /** @param {number} at */
  const isScript = (at) =>
    isInterpreted(siteOf(at)) && siteStarts[locations[at]] < siteStarts[locations[at] + 1];
  /** Of the thread whose frames start here, or -1. @param {number} start @param {number} end */
  const innermostScript = (start, end) => {
    let script = -1;
    for (let at = start; at < end && (at === start || !siteOf(at).isCause); at++) {
      if (isScript(at)) script = at;
    }
    return script;
  };
  const hidesRuntime = !shape.runtime && data.sites.some((site) => site.runtime);
  const starts = new Uint32Array(data.rows.count + 1);
  const cells = new Uint32Array(most);
  for (let row = 0, end = 0; row < data.rows.count; row++) {
    for (const root of roots[data.rows.tasks[row]]) cells[end++] = root;
    const firstCode = end;
    // As in profile/plumbing.rs, an interpreter's frames go if they lead to a script's.
    let script = -1;
    for (let at = from[row]; at < from[row + 1]; at++) {
      if (hidesRuntime && (at === from[row] || siteOf(at).isCause)) {
        script = innermostScript(at, from[row + 1]);
      }
      if (at < script && siteOf(at).runtime && siteOf(at).module === siteOf(script).module)
        continue;
      const last = siteStarts[locations[at] + 1];
      for (let site = siteStarts[locations[at]]; site < last; site++) cells[end++] = sites[site];
    }
    if (end === firstCode) cells[end++] = data.noFrames;
    starts[row + 1] = end;
  }
  return /** @type {Lists} */ ({ starts, cells });
}

/** The sites that each location keeps. @param {Data} data @param {Shape} shape @returns {Lists} */
function shownSites({ sites, locationStarts }, shape) {
  const hidden = new Set(shape.hide);
  const starts = new Uint32Array(locationStarts.length);
  const cells = new Uint32Array(sites.length);
  for (let location = 0, end = 0; location + 1 < starts.length; location++) {
    for (let id = locationStarts[location]; id < locationStarts[location + 1]; id++) {
      const site = sites[id];
      const isOff = site.kind === "kernel" && !shape.kernel;
      const isInner = end > starts[location];
      if (!isOff && !hidden.has(site.name) && (shape.inlined || !isInner)) cells[end++] = id;
    }
    starts[location + 1] = end;
  }
  return { starts, cells };
}

/** For each list, 1 if it has a wanted cell. @param {Lists} lists @param {Uint8Array} wanted */
export function listsWith({ starts, cells }, wanted) {
  const found = new Uint8Array(starts.length - 1);
  for (let list = 0; list < found.length; list++) {
    const end = starts[list + 1];
    let at = starts[list];
    while (at < end && !wanted[cells[at]]) at++;
    if (at < end) found[list] = 1;
  }
  return found;
}
