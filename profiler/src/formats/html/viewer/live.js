// A heap's live bytes over time, as a track of the timeline.

import { themed } from "./colours.js";
import { blankCanvas, byId } from "./dom.js";
import { grouped } from "./figures.js";

/** @import { LiveBytes } from "./data.js" */
/** @import { Scale } from "./tracks.js" */

const LIVE_HEIGHT = 56;

/** The most that was live under one pixel. @param {LiveBytes} live @param {Scale} scale @param {number} x */
function liveAt({ lead_ns, step_ns, bytes }, scale, x) {
  const [first, last] = [x, x + 1].map((edge) =>
    Math.floor((scale.timeAt(edge) * 1000 + lead_ns) / step_ns),
  );
  return bytes.slice(first, last + 1).reduce((most, value) => Math.max(most, value), 0);
}

/** Its full height is the most that is in sight. @param {LiveBytes} live @param {Scale} scale */
export function paintLive(live, scale) {
  const context = blankCanvas("live-canvas", scale.width, LIVE_HEIGHT);
  const columns = Array.from({ length: scale.width }, (_, x) => liveAt(live, scale, x));
  const most = Math.max(...columns);
  byId("live-most").textContent = `up to ${grouped(most)}`;
  columns.forEach((bytes, x) => {
    if (!bytes) return;
    const top = (1 - bytes / most) * (LIVE_HEIGHT - 6) + 4;
    context.fillStyle = themed("blocked");
    context.fillRect(x, top, 1, LIVE_HEIGHT);
    context.fillStyle = themed("accent");
    context.fillRect(x, top, 1, 1.5);
  });
}

/** For the tooltip. @param {LiveBytes} live @param {Scale} scale @param {number} time */
export function liveText(live, scale, time) {
  return `${grouped(liveAt(live, scale, Math.floor(scale.x(time))))} bytes were live`;
}
