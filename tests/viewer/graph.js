// The flame graph, the search, the address, the keyboard, and the look.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { check, open, page, pointAt, press, profiler, text, view } from "./driver.js";

writeFileSync(
  "known.folded",
  `app;main;read;LockAcquire 30
app;main;read;postgres+0x472280 10
app;main;write;LockAcquire 20
app;main;write;parse_[i];vfs_write_[k] 35
app;[truncated];stray 5
`,
);
profiler("report known.folded -o known.html");

check("a frame can be pointed at, zoomed to and copied, and Back undoes the zoom", async () => {
  await open("known.html");
  assert.equal(await text("#legend"), "User codeInlinedKernelProcess or threadMarker");
  assert.match(await pointAt(3, 0.2), /^readTotal 40.00% 40 samplesSelf 0.00%/);
  await page.mouse.down();
  await page.mouse.up();
  assert.match(await pointAt(4, 0.9), /^postgres\+0x472280Total 10.00%/);
  await page.keyboard.press("c");
  await page.focus("#search");
  await page.keyboard.press("Control+v");
  assert.equal((await page.inputValue("#search")).trim(), "postgres+0x472280 read main app");
  await page.reload();
  await page.waitForSelector("#unzoom");
  await page.goBack();
  await page.goBack();
  await page.waitForSelector("#unzoom", { state: "hidden" });
  assert.match(await pointAt(4, 0.9), /^parseTotal 35.00%.*Inlined/);
});

check("flipped and reversed, the graph starts from its leaves at the top", async () => {
  await open("known.html");
  await press("Flip");
  await press("Reverse");
  assert.match(await pointAt(1, 0.2), /^LockAcquireTotal 50.00%/);
  assert.match(await pointAt(2, 0.4), /^writeTotal 20.00%/);
});

check("search takes plain text in any case, or a pattern, and goes to each match", async () => {
  await open("known.html");
  const matched = async (term) => {
    await page.fill("#search", term);
    return text("#matched");
  };
  assert.equal(await matched("[truncated]"), "5.00% matched");
  assert.equal(await matched("postgres+0x472280"), "10.00% matched");
  assert.equal(await matched("^(read|stray)$"), "No match");
  await press("Regular expression");
  assert.equal(await text("#matched"), "45.00% matched");
  assert.match(await matched("("), /^Bad pattern: .+/);
  assert.equal(await matched("lock"), "50.00% matched");
  for (const caller of ["read", "write", "read"]) {
    await page.keyboard.press("Enter");
    assert.ok((await pointAt(3, 0.5)).startsWith(caller));
  }
});

check("the keyboard alone moves, zooms, hides and changes tabs", async () => {
  await open("known.html");
  await page.focus("#flame");
  for (const key of ["ArrowUp", "ArrowUp", "ArrowUp", "ArrowLeft"]) await page.keyboard.press(key);
  assert.match(await text("#spoken"), /^read\. Total 40.00%/);
  await page.keyboard.press("Enter");
  assert.equal(await text("#details h2"), "read");
  await page.keyboard.press("h");
  assert.equal((await view()).get("hide"), "read");
  await page.keyboard.press("Escape");
  assert.ok(!(await view()).has("zoom"));
  await page.keyboard.press("2");
  assert.ok(await page.isVisible("#table"));
});

check("an address that makes no sense shows the whole profile", async () => {
  await open(
    "cpu.html",
    "tab=x&zoom=9999_-4&chosen=99999&range=5_1&value=7&by=constructor&window=a",
  );
  assert.match(await pointAt(0, 0.5), /^allTotal 100.00%/);
});

check("it follows a dark system, and fits a narrow window", async () => {
  await page.emulateMedia({ colorScheme: "dark" });
  await page.setViewportSize({ width: 380, height: 700 });
  for (const tab of ["flame", "functions", "about"]) {
    await open("wall.html", `tab=${tab}`);
    assert.equal(await page.getAttribute("html", "data-theme"), "dark");
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), tab);
  }
  await page.emulateMedia({ colorScheme: "light" });
  await page.setViewportSize({ width: 1280, height: 900 });
});
