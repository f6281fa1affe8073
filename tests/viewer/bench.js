// `node bench.js FILE`: opens our page or a speedscope file in a new Chromium, and prints
// pairs of milliseconds, by the clock and of CPU time: for the first graph (the whole browser's),
// and on our page for a zoom, a search and a new range (the page's thread's). Each lasts until the
// frame that shows it has been drawn.

import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { launch } from "./browser.js";

const file = resolve(process.argv[2]);
const isOurs = file.endsWith(".html");

/** As speedscope's own command opens a file. */
function speedscopeAddress() {
  const base64 = readFileSync(file).toString("base64");
  writeFileSync(
    `${file}.js`,
    `speedscope.loadFileFromBase64("profile.speedscope.json", "${base64}")`,
  );
  const viewer = new URL("node_modules/speedscope/dist/release/index.html", import.meta.url);
  return `${viewer}#localProfilePath=${file}.js`;
}

const address = isOurs ? pathToFileURL(file).href : speedscopeAddress();
const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
const session = await browser.newBrowserCDPSession();

async function cpuMilliseconds() {
  const { processInfo } = await session.send("SystemInfo.getProcessInfo");
  return processInfo.reduce((sum, { cpuTime }) => sum + 1000 * cpuTime, 0);
}

// Each viewer has drawn the profile a frame after it shows that it has it.
await page.addInitScript(() => {
  const nextFrame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  window.firstGraph = (async () => {
    const hasProfile = () =>
      document.getElementById("loading")?.hidden || document.title.endsWith(" - speedscope");
    while (!hasProfile()) await nextFrame();
    await nextFrame();
    return performance.now();
  })();
  const time = () => {
    const began = performance.now();
    window.lastAction = nextFrame().then(() => performance.now() - began);
  };
  for (const type of ["input", "pointerup"]) addEventListener(type, time, true);
});
setTimeout(() => process.exit(1), 300_000).unref();
const idle = await cpuMilliseconds();
await page.goto(address, { waitUntil: "commit" });
const figures = [await page.evaluate(() => window.firstGraph), (await cpuMilliseconds()) - idle];

if (isOurs) {
  const renderer = await page.context().newCDPSession(page);
  await renderer.send("Performance.enable", { timeDomain: "threadTicks" });
  const busy = async () => {
    const { metrics } = await renderer.send("Performance.getMetrics");
    return 1000 * metrics.find(({ name }) => name === "TaskDuration").value;
  };
  const timed = async (act) => {
    const before = await busy();
    await act();
    figures.push(await page.evaluate(() => window.lastAction), (await busy()) - before);
  };
  const graph = await page.locator("#flame-canvas").boundingBox();
  await page.mouse.move(graph.x + graph.width / 2, graph.y + graph.height - 3.5 * 19);
  await page.mouse.down();
  await timed(() => page.mouse.up());
  if (!page.url().includes("zoom=")) throw new Error("the click missed the graph");
  await page.keyboard.press("Escape");
  await page.focus("#search");
  await timed(() => page.keyboard.insertText("method_12"));
  await page.keyboard.press("Escape");
  const { x, y, width } = await page.locator("#overview-canvas").boundingBox();
  await page.mouse.move(x + 0.1 * width, y + 30);
  await page.mouse.down();
  await page.mouse.move(x + 0.9 * width, y + 30);
  await timed(() => page.mouse.up());
}
console.log(figures.map(Math.round).join(" "));
await browser.close();
