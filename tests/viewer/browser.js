// Starting the Chromium that is on the PATH.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

export function launch(args = []) {
  const paths = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = paths.find(existsSync);
  if (!executablePath) throw new Error("CANNOT RUN: no chromium. Run `cargo xtask setup`");
  return chromium.launch({ executablePath, args, timeout: 300_000 });
}
