// Building the page. Names reach it only as text nodes and attribute values, never as markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @param {string} className @param {(Node | string)[]} children */
export function span(className, ...children) {
  return element("span", { className }, ...children);
}

/** @param {string} label @param {string} title @param {() => void} onclick */
export function button(label, title, onclick) {
  return element("button", { type: "button", title, onclick }, label);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * Replaces what a container holds, and keeps the keyboard's place in it.
 * @param {HTMLElement} container
 * @param {(Node | string)[]} children
 */
export function fill(container, children) {
  const controls = () => [...container.querySelectorAll("button, input")];
  const place = controls().indexOf(document.activeElement ?? container);
  container.replaceChildren(...children);
  if (place < 0) return;
  const control = controls()[place] ?? controls().at(-1);
  if (control instanceof HTMLElement) control.focus({ preventScroll: true });
}

/**
 * Sizes and clears a canvas, for drawing in CSS pixels.
 * @param {string} id @param {number} width @param {number} height
 */
export function blankCanvas(id, width, height) {
  const canvas = /** @type {HTMLCanvasElement} */ (byId(id));
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/**
 * Gives the node a bar behind its text.
 * @template {HTMLElement} T
 * @param {T} node @param {number} share From 0 to 100.
 */
export function withBar(node, share) {
  node.classList.add("bar");
  node.style.setProperty("--share", `${share}%`);
  return node;
}

/**
 * `navigator.clipboard` is missing on a page that came over plain HTTP, as from `serve`.
 * @param {string} text
 */
export function copyText(text) {
  /** @param {ClipboardEvent} event */
  const supply = (event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  return isCopied;
}

/**
 * Remembers the last result for as long as the arguments are the same.
 * @template {unknown[]} Arguments
 * @template Result
 * @param {(...given: Arguments) => Result} compute
 * @returns {(...given: Arguments) => Result}
 */
export function memo(compute) {
  /** @type {{given: Arguments, result: Result} | undefined} */
  let last;
  return (...given) => {
    if (!last?.given.every((value, index) => value === given[index])) {
      last = { given, result: compute(...given) };
    }
    return last.result;
  };
}
