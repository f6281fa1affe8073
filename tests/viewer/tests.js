// All the browser's tests, in one process. tests/tests/page.rs runs this among its recordings.

import { after } from "node:test";
import { closeBrowser } from "./driver.js";
import "./figures.js";
import "./graph.js";
import "./time.js";
import "./safety.js";
import "./svg.js";

after(closeBrowser);
