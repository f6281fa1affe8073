// What the user has chosen. It lives in the URL's fragment, so a link shares it and Back undoes it.

/** @import { Header } from "./data.js" */

/** @typedef {ReturnType<typeof usualState>} State */
/** @typedef {(change: Partial<State>, replace?: boolean) => void} Update */

/** @param {Header} header */
function usualState(header) {
  const numbers = () => /** @type {number[]} */ ([]);
  const names = () => /** @type {string[]} */ ([]);
  const usual = {
    tab: "flame",
    /** The keys of the frames from the root to the one that fills the width. */
    zoom: numbers(),
    /** The site whose function has its details shown. */
    chosen: -1,
    /** Each of these three is empty, or a start and an end. */
    range: numbers(),
    compare: numbers(),
    window: numbers(),
    /** Empty for all. */
    tasks: numbers(),
    value: header.selected,
    search: "",
    regex: false,
    focus: names(),
    ignore: names(),
    hide: names(),
    by: "function",
    sort: "",
    ascending: false,
    flip: false,
    reverse: false,
    inlined: true,
    kernel: true,
    runtime: false,
    lines: false,
    splitProcesses: false,
    splitThreads: false,
    absolute: false,
    theme: "",
  };
  return /** @type {typeof usual} */ ({ ...usual, ...header.defaults });
}

const NAME_LISTS = ["focus", "ignore", "hide"];
const TIME_RANGES = ["range", "compare", "window"];

/** @param {State} state @param {State} usual */
function toFragment(state, usual) {
  const parameters = new URLSearchParams();
  for (const [key, value] of Object.entries(state)) {
    if (value === usual[/** @type {keyof State} */ (key)]) continue;
    if (!Array.isArray(value)) parameters.set(key, String(value));
    else if (NAME_LISTS.includes(key)) for (const name of value) parameters.append(key, `${name}`);
    else if (value.length) parameters.set(key, value.join("_"));
  }
  return `#${parameters}`;
}

/** What makes no sense is left as usual. @param {string} fragment @param {State} usual */
function fromFragment(fragment, usual) {
  const parameters = new URLSearchParams(fragment.slice(1));
  const entries = Object.entries(usual).map(([key, value]) => {
    const text = parameters.get(key);
    if (text === null) return [key, value];
    if (NAME_LISTS.includes(key)) return [key, parameters.getAll(key)];
    if (typeof value === "string") return [key, text];
    if (typeof value === "boolean") return [key, text === "true"];
    const numbers = text.split("_").map(Number);
    const isRange = numbers.length === 2 && numbers[0] >= 0 && numbers[0] < numbers[1];
    const isValid = numbers.every(Number.isSafeInteger) && (isRange || !TIME_RANGES.includes(key));
    if (!isValid) return [key, value];
    return [key, Array.isArray(value) ? numbers : numbers[0]];
  });
  return /** @type {State} */ (Object.fromEntries(entries));
}

/** A field that does not change stays the same object, so what was computed from it is kept. */
export class Store {
  /** @param {Header} header @param {() => void} onChange */
  constructor(header, onChange) {
    this.usual = usualState(header);
    this.state = fromFragment(location.hash, this.usual);
    this.onChange = onChange;
    addEventListener("popstate", () => {
      this.state = fromFragment(location.hash, this.usual);
      onChange();
    });
  }

  /** `replace` adds no step for Back, as while typing. @type {Update} */
  update = (change, replace = false) => {
    const before = toFragment(this.state, this.usual);
    this.state = { ...this.state, ...change };
    const fragment = toFragment(this.state, this.usual);
    if (fragment === before) return;
    this.onChange();
    history[replace ? "replaceState" : "pushState"](null, "", fragment);
  };
}
