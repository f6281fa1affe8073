// The SVG's labels and search.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { check, open, page, profiler, text } from "./driver.js";

const LONG = "core::iter::adapters::map::map_fold<&str, alloc::vec::Vec<u8>>";
writeFileSync(
  "names.folded",
  `app;LockAcquire;lock_slowly 30\napp;postgres+0x472280 50\napp;[truncated] 10\napp;${LONG} 10\n`,
);
profiler("report names.folded -o names.svg");

check("a long name keeps its function's own name, before and after the script runs", async () => {
  assert.match(readFileSync("names.svg", "utf8"), />\.\.map::map_fold<\/text>/);
  await open("names.svg");
  await page.waitForFunction(() => document.getElementById("frames").getAttribute("width") > 1200);
  const labels = await page.locator("#frames text").allTextContents();
  assert.ok(labels.includes("..map::map_fold"), labels.join());
  const cases = JSON.parse(
    readFileSync(new URL("../../profiler/src/formats/svg/labels.json", import.meta.url)),
  );
  const results = await page.evaluate(
    (all) => all.map(([name, room]) => [name, room, fitted(name, room)]),
    cases,
  );
  assert.deepEqual(results, cases);
});

check("the SVG's search takes plain text in any case, and names a bad pattern", async () => {
  await open("names.svg");
  for (const [term, expected] of [
    ["[truncated]", /^Matched: 10.0%$/],
    ["[unknown]", /^No match$/],
    ["postgres+0x472280", /^Matched: 50.0%$/],
    ["lock", /^Matched: 30.0%$/],
    ["samples", /^No match$/],
    ["/lock.cq|post/", /^Matched: 80.0%$/],
    ["^lock_", /^Matched: 30.0%$/],
    ["/(/", /^Bad pattern: .+/],
  ]) {
    page.once("dialog", (dialog) => dialog.accept(term));
    await page.click("#search");
    assert.match(await text("#matched"), expected);
    await page.click("#search");
  }
});
