// The page's figures are those of `report` and `diff`.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { check, listed, open, page, press, printed, profiler, table, text } from "./driver.js";

const choose = (name) => page.locator("#table td.name").getByText(name, { exact: true }).click();

check("the table is report's, by function, module and line", async () => {
  for (const name of ["cpu", "wall"]) {
    await open(`${name}.html`, "tab=functions");
    for (const by of ["function", "module", "line"]) {
      await press(`By ${by}`);
      assert.deepEqual(await table(), printed(`report ${name}.pb.gz --by ${by}`));
    }
  }
});

check("switches and filters do what report's flags do", async () => {
  const agrees = async (flags) =>
    assert.deepEqual(await table(), printed(`report cpu.pb.gz ${flags}`));
  await open("cpu.html", "tab=functions");
  await press("Inlined");
  await agrees("--no-inline");
  await choose("descend");
  await press("Hide");
  await agrees("--no-inline --hide ^descend$");
  await open("cpu.html", "tab=functions");
  await press("Kernel");
  await agrees(String.raw`--hide _\[k\]$`);
  await press("Kernel");
  await choose("folded_in");
  await press("Focus");
  await agrees("--focus ^folded_in$");
  await page.click("#chips button");
  await press("Ignore");
  await agrees("--ignore ^folded_in$");
});

check("a function shows its callers, callees and lines, and its source only if asked", async () => {
  await open("cpu.html", "tab=functions");
  await choose("descend");
  for (const [heading, flag] of [
    ["Callers", "--callers"],
    ["Callees", "--callees"],
  ]) {
    const rows = printed(`report cpu.pb.gz ${flag} ^descend$`).map((row) => row.split(" "));
    const expected = rows
      .map((words) => [words.at(-1), words[1]])
      .filter(([name]) => name !== "[self]");
    assert.deepEqual((await listed(heading)).sort(), expected.sort());
  }
  await choose("work");
  const hot = printed("report cpu.pb.gz --by line").find((row) => row.endsWith("(hot_line.c:8)"));
  assert.deepEqual((await listed("Hot lines"))[0], ["hot_line.c:8", hot.split(" ")[2]]);
  assert.doesNotMatch(await text("#details"), /SPIN/);

  profiler("report cpu.pb.gz --embed-source -o source.html");
  await open("source.html", "tab=functions");
  await choose("work");
  const lines = await listed("Source of hot_line.c");
  assert.match(lines.find(([, share]) => share === hot.split(" ")[2])[0], /^8 +SPIN\(600000\)/);
});

check(
  "a script has its own colour and its hot line, and the interpreter can be shown",
  async () => {
    await open("script.html");
    assert.match(await text("#legend"), /^Python/);
    await press("Functions");
    await page
      .locator("#table td.name")
      .getByText(/^checksum /)
      .click();
    assert.equal((await listed("Hot lines"))[0][0], "hot_line.py:9");
    await press("By line");
    assert.deepEqual(await table(), printed("report script.pb.gz --by line"));
    await press("Runtime");
    assert.deepEqual(await table(), printed("report script.pb.gz --by line --runtime-frames"));
  },
);

check("columns sort, both ways", async () => {
  await open("cpu.html", "tab=functions");
  const totals = async () =>
    (await page.locator("td.total-share").allTextContents()).map(parseFloat);
  await page.click("th.total-share button");
  assert.deepEqual(
    await totals(),
    (await totals()).sort((a, b) => b - a),
  );
  await page.click("th.total-share button");
  assert.deepEqual(
    await totals(),
    (await totals()).sort((a, b) => a - b),
  );
});

check("a thread can be chosen", async () => {
  await open("cpu.html", "tab=functions");
  await page.click("#chooser-label");
  await page.getByLabel(/hot_line: asker 1/).check();
  const thread = printed("report cpu.pb.gz --by thread").find((row) => row.includes("asker 1"));
  assert.equal(await text("#total"), `${thread.split(" ")[1]} samples`);
  assert.ok((await table()).every((row) => !row.endsWith(" work")));
});

check("each value of a heap profile can be chosen", async () => {
  profiler("report go.heap -o heap.html");
  await open("heap.html", "tab=functions");
  const names = await page.locator("#value option").allTextContents();
  assert.deepEqual(names, ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"]);
  for (const label of names) {
    await page.selectOption("#value", { label });
    assert.deepEqual(await table(), printed(`report go.heap -e ${label}`));
  }
});

check("a comparison is diff's, noise and all, with one run or several", async () => {
  // `wobbly` differs between runs by more than sampling explains, and 1 in 800 is a tie to round.
  const run = (name, program, grown, wobbly) => {
    const counts = { grown, wobbly, steady: 799 - grown - wobbly, rare: 1 };
    const lines = Object.entries(counts).map(
      ([leaf, count]) => `${program};main;${leaf} ${count}\n`,
    );
    writeFileSync(name, lines.join(""));
  };
  run("a1", "app", 100, 50);
  run("a2", "app", 103, 250);
  run("b1", "app", 300, 100);
  run("b2", "app", 302, 400);
  for (const files of [
    "a1 b1",
    "a1 b1 --absolute",
    "a1 a2 --vs b1 b2",
    "a1 a2 --vs b1 b2 --absolute",
  ]) {
    profiler(`diff ${files} -o diff.html`);
    await open("diff.html", "tab=functions");
    const rows = await table();
    assert.deepEqual(rows, printed(`diff ${files}`));
    assert.equal(rows.find((row) => row.endsWith("wobbly")).includes("~"), files.includes("--vs"));
  }
  await press("Flame graph");
  assert.equal(await text("#legend"), "GrewWithin noise");
});
