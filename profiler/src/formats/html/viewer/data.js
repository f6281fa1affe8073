// Unpacking the profile that the page holds. formats/html/payload.rs gives the layout.

/**
 * @typedef {object} Measure
 * @property {string} name
 * @property {string} unit
 * @property {number | null} nanoseconds The time that a weight of 1 stands for.
 * @property {number} divisor
 * @property {boolean} hasWaits
 * @property {boolean} hasAllWaits
 * @property {boolean} isSampled False if every wait is seen.
 *
 * @typedef {{share: string, place: string, remedy: string}} Gap
 *
 * @typedef {{lead_ns: number, step_ns: number, bytes: number[]}} LiveBytes The most in each step.
 * @typedef {{distance: number, variancePerObject: number}} HeapSampling
 *
 * @typedef {object} Recording
 * @property {string} target
 * @property {string} host
 * @property {number | null} start In milliseconds since 1970.
 * @property {string | null} duration
 * @property {string} amount
 * @property {Measure[]} measures
 * @property {string[]} caveats
 * @property {string[]} notes
 * @property {string[]} warnings
 * @property {[string, string][]} counts
 * @property {Gap[]} truncations
 * @property {Gap[]} unnamed
 * @property {string | null} whyEmpty
 * @property {HeapSampling | null} heap
 * @property {LiveBytes | null} live Of a heap.
 *
 * @typedef {{pid: number, tid: number, process: string, thread: string, cgroup: string}} Task
 * @typedef {{lines: Record<number, string>, isNewer: boolean}} Source
 * @typedef {{span: number, cells: [number, number][], step: number, most: number}} Time
 *
 * @typedef {object} Header
 * @property {string} version
 * @property {string | null} title
 * @property {Recording[]} sides One, or before and after.
 * @property {number[][]} [runs] In a comparison, the count of rows of each run of each side.
 * @property {number} [criticalValue] Of the test on the spread of several runs.
 * @property {number} selected The value that has times.
 * @property {string[]} texts
 * @property {Task[]} tasks
 * @property {number[]} [idleRows] Those of the threads that never ran.
 * @property {Record<string, Source> | null} sources
 * @property {Record<string, boolean>} defaults
 * @property {Time} [time] In microseconds, as all times here are.
 *
 * @typedef {"user" | "kernel" | "jit" | "marker" | "task"} Kind
 *
 * @typedef {object} Site A line of code in a stack, or the name of a process or a thread.
 * @property {string} name
 * @property {string} file
 * @property {number} line
 * @property {string} module
 * @property {string} language
 * @property {Kind} kind
 * @property {boolean} inlined
 * @property {boolean} runtime Whether it is an interpreter's own code.
 * @property {boolean} isCause Whether the frames after it are a waker's or a holder's.
 * @property {number} rank How surely it is the program's own code, as in profile/waiting.rs.
 *
 * @typedef {object} Lists List N is `cells` from `starts[N]` up to `starts[N + 1]`.
 * @property {Uint32Array} starts
 * @property {Uint32Array} cells
 *
 * @typedef {object} Entries The timeline, sorted by task and time.
 * @property {Uint32Array} rows
 * @property {Float64Array} starts
 * @property {Float64Array} lengths Of waits; others have 0.
 * @property {Float64Array} weights
 * @property {Float64Array} samples
 *
 * @typedef {Awaited<ReturnType<typeof unpack>>} Data
 */

export const RUNNING = 0;
export const RUNNABLE = 1;
export const BLOCKED = 2;

/** A row is all that one task did with one stack. @param {string} base64 */
export async function unpack(base64) {
  const bytes = await inflate(base64);
  const newline = bytes.indexOf(10);
  /** @type {Header} */
  const header = JSON.parse(new TextDecoder().decode(bytes.subarray(0, newline)));
  const column = columnReader(bytes, newline + 1);
  const { sites, locationStarts } = readSites(header.texts, column);
  const [tasks, states, samples] = [new Uint32Array(column()), new Uint8Array(column()), column()];
  const stacks = readStacks(column(), column(), column());
  const values = header.sides[0].measures.map(column);
  const hasWaits = header.sides[0].measures[header.selected].hasWaits && !header.time?.cells.length;
  const entries = header.time ? readEntries(column, hasWaits ? states : null) : null;

  /** @param {string} name @param {Kind} kind */
  const addSite = (name, kind) => {
    const place = { file: "", line: 0, module: "", language: "", isCause: false, rank: 0 };
    return sites.push({ name, ...place, kind, inlined: false, runtime: false }) - 1;
  };
  const noFrames = addSite("[no frames]", "marker");
  const roots = header.tasks.map((task) => ({
    process: addSite(numbered(task.process, 0), "task"),
    numbered: addSite(numbered(task.process, task.pid), "task"),
    thread: addSite(numbered(task.thread, 0), "task"),
  }));
  const rows = { count: tasks.length, tasks, states, samples };
  return {
    header,
    sites,
    locationStarts,
    noFrames,
    roots,
    rows,
    stacks,
    values,
    entries,
    hasWaits,
    /** Whether a thread runs whenever it is not seen to wait. */
    hasAllWaits: hasWaits && header.sides[0].measures[header.selected].hasAllWaits,
  };
}

/** A script frame's module is its interpreter. @param {Site} site */
export function isInterpreted(site) {
  return site.language !== "" && site.module !== "";
}

/** `name (123)` @param {string} name @param {number} number */
export function numbered(name, number) {
  return (name || "[unknown]") + (number ? ` (${number})` : "");
}

/** @param {string} base64 */
async function inflate(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** Each call of the result gives the next column. @param {Uint8Array} bytes @param {number} from */
function columnReader(bytes, from) {
  let position = from;
  /** @param {number} count */
  const varints = (count) => {
    const numbers = new Float64Array(count);
    let at = position;
    for (let index = 0; index < count; index++) {
      let byte = bytes[at++];
      let number = byte & 127;
      for (let scale = 128; byte > 127; scale *= 128) {
        byte = bytes[at++];
        number += (byte & 127) * scale;
      }
      numbers[index] = number;
    }
    position = at;
    return numbers;
  };
  return () => varints(varints(1)[0]);
}

/** @param {string[]} texts @param {() => Float64Array} column */
function readSites(texts, column) {
  /** @type {Kind[]} */
  const kinds = ["user", "kernel", "jit", "marker"];
  const [names, files, lines, modules, languages, flags] = Array.from({ length: 6 }, column);
  /** @type {Site[]} */
  const sites = [];
  const locationStarts = [];
  for (let index = 0; index < names.length; index++) {
    const inlined = (flags[index] & 4) !== 0;
    if (!inlined) locationStarts.push(index);
    sites.push({
      name: texts[names[index]],
      file: texts[files[index]],
      line: lines[index],
      module: texts[modules[index]],
      language: texts[languages[index]],
      kind: kinds[flags[index] & 3],
      inlined,
      runtime: false,
      isCause: (flags[index] & 8) !== 0,
      rank: flags[index] >> 4,
    });
  }
  locationStarts.push(sites.length);
  const interpreters = new Set(sites.filter(isInterpreted).map((site) => site.module));
  for (const site of sites) site.runtime = site.kind === "user" && interpreters.has(site.module);
  return { sites, locationStarts };
}

/**
 * @param {Float64Array} shared @param {Float64Array} added @param {Float64Array} locations
 * @returns {Lists}
 */
function readStacks(shared, added, locations) {
  const starts = new Uint32Array(shared.length + 1);
  for (let row = 0; row < shared.length; row++) {
    starts[row + 1] = starts[row] + shared[row] + added[row];
  }
  const cells = new Uint32Array(starts[shared.length]);
  for (let row = 0, next = 0, at = 0; row < shared.length; row++) {
    for (let depth = 0; depth < shared[row]; depth++) cells[at++] = cells[starts[row - 1] + depth];
    while (at < starts[row + 1]) cells[at++] = locations[next++];
  }
  return { starts, cells };
}

/**
 * @param {() => Float64Array} column
 * @param {Uint8Array | null} states By row, if weights off the CPU are lengths of time.
 * @returns {Entries}
 */
function readEntries(column, states) {
  const rows = new Uint32Array(column());
  const [starts, weights, samples] = [column(), column(), column()];
  const lengths = new Float64Array(rows.length);
  for (let index = 0, end = 0; index < rows.length; index++) {
    const gap = starts[index];
    starts[index] = end + (gap & 1 ? -(gap + 1) / 2 : gap / 2);
    if (states && states[rows[index]] !== RUNNING) lengths[index] = weights[index];
    end = starts[index] + lengths[index];
  }
  return { rows, starts, lengths, weights, samples };
}
