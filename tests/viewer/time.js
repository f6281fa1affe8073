// Ranges, lanes and periods.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import {
  check,
  drag,
  open,
  page,
  press,
  printed,
  profiler,
  rangeFlags,
  table,
  text,
  view,
} from "./driver.js";

check("a dragged range is report's --from and --to, and cuts waits at its edges", async () => {
  for (const name of ["cpu", "wall"]) {
    await open(`${name}.html`, "tab=functions");
    await drag(0.1, 0.7);
    assert.deepEqual(await table(), printed(`report ${name}.pb.gz ${await rangeFlags()}`));
  }
});

check("a second range gives the diff of the two", async () => {
  await open("cpu.html", "tab=functions");
  await drag(0, 0.45);
  await drag(0.55, 1.01);
  profiler(`report cpu.pb.gz ${await rangeFlags("range")} -o first.pb.gz`);
  profiler(`report cpu.pb.gz ${await rangeFlags("compare")} -o second.pb.gz`);
  // `diff` joins functions of one name, such as `_start`, which the page keeps apart by module.
  const isOwn = (row) => / (main|work|descend|folded_in)$/.test(row);
  const ours = (await table()).filter(isOwn).map((row) => row.replace(" hot_line ", " "));
  assert.ok(ours.length >= 2);
  assert.deepEqual(ours.sort(), printed("diff first.pb.gz second.pb.gz").filter(isOwn));
  await press("Clear");
  assert.deepEqual(await table(), printed("report cpu.pb.gz"));
});

check("a range can be typed, moved by key and zoomed to", async () => {
  await open("cpu.html");
  await page.fill("#range-from", "0.1");
  await page.fill("#range-to", "0.25");
  await page.focus("#overview-canvas");
  assert.equal((await view()).get("range"), "100000_250000");
  await page.keyboard.press("ArrowRight");
  await press("Zoom in");
  assert.equal((await view()).get("window"), "250000_400000");
});

check("a waiting thread's lane is blocked, and the wait shows its stack", async () => {
  await open("wall.html");
  const label = await page.getByRole("button", { name: /^writer/ }).boundingBox();
  const lanes = await page.locator("#lanes-canvas").boundingBox();
  const y = label.y + label.height / 2;
  // The longest run of the colour for blocked is the wait for the lock.
  const x = await page.$eval(
    "#lanes-canvas",
    (canvas, top) => {
      const { data } = canvas.getContext("2d").getImageData(0, top, canvas.width, 1);
      const pixels = Array.from(new Uint32Array(data.buffer), (pixel) =>
        pixel === 0xfff2d8c6 ? "b" : " ",
      );
      const runs = [...pixels.join("").matchAll(/b+/g)].sort((a, b) => b[0].length - a[0].length);
      return runs[0].index + runs[0][0].length / 2;
    },
    y - lanes.y,
  );
  await page.mouse.click(lanes.x + x, y);
  assert.match(await text("#details .row"), /^append_to_ledger100.00%$/);
  await page.mouse.move(lanes.x + x + 1, y);
  assert.match(await text("#tooltip"), /writer.*Blocked for .*append_to_ledgerwrites/);
});

check("a heap has a track of live bytes, and its table is report's", async () => {
  await open("alloc.html", "tab=functions");
  assert.equal(await text("#live-most"), "up to 3,000,000");
  assert.deepEqual(await table(), printed("report alloc.pb.gz"));
  await open("cpu.html");
  assert.ok(await page.isHidden("#live"));
});

check("rotated files give a cell for each period, through filters too", async () => {
  const files = readdirSync(".")
    .filter((name) => name.startsWith("period-"))
    .sort();
  profiler(`report ${files.join(" ")} --hide ^main$ -o periods.html`);
  await open("periods.html", "tab=functions");
  assert.match(await text("#recordings"), new RegExp(`Times${files.length} periods`));
  const busy = files.filter((file) => profiler(`report ${file} -f folded`) !== "");
  const rows = [];
  await page.focus("#overview-canvas");
  for (const _ of files) {
    await page.keyboard.press("ArrowRight");
    if (await page.isVisible("#table")) rows.push(await table());
  }
  assert.deepEqual(
    rows,
    busy.map((file) => printed(`report ${file} --hide ^main$`)),
  );
});
