// A hue for each kind of frame, and within it a shade that the name alone decides.

import { span } from "./dom.js";
import { roleOf } from "./frames.js";

/** @import { Change } from "./change.js" */
/** @import { Site } from "./data.js" */

/** In the legend's order. @type {Record<string, {label: string, hue: number, saturation: number}>} */
export const HUES = {
  python: { label: "Python", hue: 135, saturation: 42 },
  ruby: { label: "Ruby", hue: 335, saturation: 58 },
  php: { label: "PHP", hue: 275, saturation: 44 },
  java: { label: "Java", hue: 112, saturation: 40 },
  javascript: { label: "JavaScript", hue: 72, saturation: 52 },
  user: { label: "User code", hue: 16, saturation: 78 },
  inlined: { label: "Inlined", hue: 176, saturation: 40 },
  jit: { label: "JIT", hue: 95, saturation: 44 },
  runtime: { label: "Interpreter", hue: 28, saturation: 48 },
  kernel: { label: "Kernel", hue: 42, saturation: 80 },
  waiting: { label: "Off the CPU", hue: 214, saturation: 66 },
  kernelWaiting: { label: "Kernel, off the CPU", hue: 250, saturation: 52 },
  task: { label: "Process or thread", hue: 36, saturation: 12 },
  marker: { label: "Marker", hue: 220, saturation: 5 },
  grew: { label: "Grew", hue: 6, saturation: 80 },
  shrank: { label: "Shrank", hue: 212, saturation: 76 },
  noise: { label: "Within noise", hue: 220, saturation: 5 },
};

export function isDark() {
  return document.documentElement.dataset.theme === "dark";
}

/** A colour of the style sheet. @param {string} name */
export function themed(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** A key of `HUES`. @param {Site} site @param {boolean} isWaiting */
export function hueOf(site, isWaiting = false) {
  const { kind, language } = site;
  if (kind === "task") return kind;
  if (isWaiting) return kind === "kernel" || kind === "marker" ? "kernelWaiting" : "waiting";
  if (Object.hasOwn(HUES, language)) return language;
  return site.runtime ? "runtime" : roleOf(site, true);
}

/** @param {string} hue @param {string} name @param {boolean} dark */
export function frameColour(hue, name, dark) {
  let hash = name.length;
  for (let at = Math.max(name.length - 24, 0); at < name.length; at++) {
    hash = Math.imul(hash ^ name.charCodeAt(at), 0x01000193);
  }
  const shade = (hash >>> 8) / 2 ** 24 - 0.5;
  const [degrees, saturation] = [HUES[hue].hue + 10 * shade, HUES[hue].saturation];
  if (dark) return `hsl(${degrees} ${saturation * 0.58}% ${34 + 6 * shade}%)`;
  return `hsl(${degrees} ${saturation}% ${78 + 7 * shade}%)`;
}

/** Deepest for what is wholly new or wholly gone. @param {string} trend @param {Change} change @param {boolean} dark */
export function changeColour(trend, { before, after }, dark) {
  const depth = trend === "noise" ? 0 : Math.abs(after - before) / Math.max(before, after);
  const { hue, saturation } = HUES[trend];
  if (dark) return `hsl(${hue} ${saturation * 0.62}% ${25 + 17 * depth}%)`;
  return `hsl(${hue} ${saturation}% ${89 - 17 * depth}%)`;
}

/** The one shade that stands for a hue. @param {string} hue @param {boolean} dark */
export function plainColour(hue, dark) {
  const isTrend = ["grew", "shrank", "noise"].includes(hue);
  const change = { before: 0, after: 1, isNoise: false };
  return isTrend ? changeColour(hue, change, dark) : frameColour(hue, "swatch", dark);
}

/** @param {string} hue */
export function swatch(hue) {
  const mark = span("swatch");
  mark.style.background = plainColour(hue, isDark());
  mark.title = HUES[hue].label;
  return mark;
}
