// Names stay text, nothing leaves the page, and the page says how far it can be trusted.

import assert from "node:assert/strict";
import { chmodSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { check, faults, open, page, pointAt, profiler, table, text } from "./driver.js";

check("markup, quotes and control characters in names stay text", async () => {
  const names = [
    "</script><script>throw(1)</script>",
    "<img src=x onerror=throw(2)>",
    "\"'`&amp<!--",
    "__proto__",
  ];
  writeFileSync("odd.folded", `${names.join(";")};bell\u0007\u202eflip 1\n`);
  profiler("report odd.folded -o odd.html --title", "</title><b>bold");
  await open("odd.html");
  assert.equal(await page.title(), "</title><b>bold");
  assert.ok((await pointAt(1, 0.5)).startsWith(names[0]));
  await page.keyboard.press("f");
  await page.keyboard.press("2");
  const shown = (await table()).map((row) => row.split(" ").slice(4).join(" "));
  assert.deepEqual(shown.sort(), [...names, "bell??flip"].sort());
  assert.equal(await page.locator("img, script").count(), 2);
});

check("the page's policy forbids a request", async () => {
  await open("cpu.html");
  const refused = await page.evaluate(() => {
    const violation = new Promise((resolve) =>
      addEventListener("securitypolicyviolation", resolve),
    );
    fetch("data:,").catch(() => {});
    return violation.then((event) => event.effectiveDirective);
  });
  assert.equal(refused, "connect-src");
  await open("cpu.html");
  faults.length = 0;
});

check("root embeds no source that only its owner may read", async () => {
  const embedded = (mode) => {
    writeFileSync("secret.c", "the password\n");
    chmodSync("secret.c", mode);
    const sample = `app 1 1.000000: 1 cpu-clock:\n\t1234 leaf+0x4 (/bin/app)\n  secret.c:1\n\n`;
    writeFileSync("secret.perf", sample);
    const html = profiler("report secret.perf --embed-source -f html");
    const packed = html.match(/type="text\/plain">([^<]*)/)[1];
    return gunzipSync(Buffer.from(packed, "base64")).includes("the password");
  };
  assert.deepEqual([embedded(0o644), embedded(0o600)], [true, false]);
});

check("the page says what was profiled, and what is wrong with it", async () => {
  await open("cpu.html", "tab=about");
  const [recorded] = profiler("report cpu.pb.gz").split("\n");
  const [, amount, host] = recorded.match(/, ([\d,]+ samples at [^;]*);.* recorded on (\S+)/);
  assert.match(await text("h1"), /hot_line/);
  for (const fact of [amount, `Host${host}`, "Whole stacks", "Lost samples0 (0%)"]) {
    assert.ok((await text("#recordings")).includes(fact), fact);
  }
  assert.ok(statSync("cpu.html").size <= 2 * statSync("cpu.pb.gz").size + 150_000);
});

check("an empty page says why, and so does a damaged one", async () => {
  profiler("report cpu.pb.gz --focus no_such_function -o empty.html");
  await open("empty.html");
  assert.match(await page.innerText("#empty"), /No samples\s+Nothing was left by the filters/);
  await open("cpu.html", "focus=no_such_function");
  assert.match(await page.innerText("#empty"), /None are in the chosen/);
  writeFileSync(
    "damaged.htm",
    readFileSync("cpu.html", "utf8").replace(/(plain">.{40}).{40}/, "$1"),
  );
  await open("damaged.htm");
  await page.getByText("The file may be damaged").waitFor();
  await open("cpu.html");
  faults.length = 0;
});
