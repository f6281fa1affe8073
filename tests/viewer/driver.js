// Running the profiler, and using its page as a person would.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { resolve } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { launch } from "./browser.js";

const ROW_HEIGHT = 19;
const browser = await launch();
const context = await browser.newContext({ viewport: { width: 1280, height: 900 } });
context.setDefaultTimeout(120_000);
export const page = await context.newPage();
/** Errors, dialogs and requests, none of which a page may cause. */
export const faults = [];
page.on("pageerror", (error) => faults.push(error.stack));
page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
page.on("request", (sent) => sent.isNavigationRequest() || faults.push(sent.url()));

export const closeBrowser = () => browser.close();

/** A test that also fails if the page has any fault. */
export function check(name, body) {
  test(name, async () => {
    faults.length = 0;
    await body();
    assert.deepEqual(faults, []);
  });
}

/** The first argument is words, and each of the others is one word. */
export function profiler(words, ...rest) {
  const args = [...words.split(" ").filter(Boolean), ...rest];
  return execFileSync(process.env.PROFILER_BIN, args, { encoding: "utf8", stdio: "pipe" });
}

export async function open(file, fragment = "") {
  await page.goto("about:blank");
  await page.goto(`${pathToFileURL(resolve(file))}#${fragment}`);
  if (file.endsWith(".html")) await page.waitForSelector("#loading", { state: "hidden" });
}

export const text = (selector) => page.textContent(selector);
export const press = (name) => page.getByRole("button", { name, exact: true }).click();
/** The page is asked, since Playwright hears of a new address late. */
export const view = async () => new URLSearchParams(await page.evaluate("location.hash.slice(1)"));

/** The rows of a table that the profiler prints, as sorted lines of words. */
export function printed(words, ...rest) {
  const lines = profiler(words, ...rest).split("\n");
  const rows = lines.filter((line) => /^\s*[\d.,]+(%| [µmn]?s)?\s/.test(line) && lines[0] !== line);
  assert.ok(rows.length, `no rows in:\n${lines.join("\n")}`);
  return rows
    .map((row) =>
      row
        .replace(/_\[[kj]\]$/, "")
        .trim()
        .replace(/\s+/g, " "),
    )
    .sort();
}

/** The rows of the page's table, in the form of `printed`. */
export async function table() {
  while (await page.isVisible("#more-rows")) await page.click("#more-rows");
  const rows = await page.$$eval("#table tbody tr", (all) =>
    all.map((row) => {
      const figures = row.querySelectorAll("td:not(.name, .module, .waits.zero)");
      const cells = [...figures, row.querySelector(".module"), row.querySelector(".name")];
      return cells.map((cell) => cell?.textContent ?? "").join(" ");
    }),
  );
  return rows.map((row) => row.trim().replace(/\s+/g, " ")).sort();
}

/** The rows of a list in the side panel, each as its subject and its share. */
export function listed(heading) {
  const rows = page.getByRole("region", { name: heading }).locator(".row");
  return rows.evaluateAll((all) =>
    all.map((row) => [...row.children].map((part) => part.textContent)),
  );
}

/** Moves the pointer to a frame: so many rows from the root, at a share of the width. */
export async function pointAt(depth, across) {
  const { x, y, width, height } = await page.locator("#flame-canvas").boundingBox();
  const offset = (depth + 0.5) * ROW_HEIGHT;
  await page.mouse.move(
    x + across * width,
    (await view()).has("flip") ? y + offset : y + height - offset,
  );
  return text("#tooltip");
}

/** Drags across the timeline, between two shares of its width. */
export async function drag(from, to) {
  const { x, y, width } = await page.locator("#overview-canvas").boundingBox();
  await page.mouse.move(x + from * width, y + 30);
  await page.mouse.down();
  await page.mouse.move(x + to * width, y + 30);
  await page.mouse.up();
}

/** The flags that give `report` one of the page's ranges. */
export async function rangeFlags(name = "range") {
  const [from, to] = (await view()).get(name).split("_");
  return `--from ${from}us --to ${to}us`;
}
