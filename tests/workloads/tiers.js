// Prints each path that its calls take, as its own Error sees it. Then, given a line of input, it
// runs its scenes and makes the file `done`. Usage: node tiers.js MILLISECONDS SCENE...
// This arrow makes V8 keep the whole source in two bytes a character: →
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");
const zlib = require("node:zlib");

let paths = new Set();
let sink = 0;

function note() {
  const saved = [Error.prepareStackTrace, Error.stackTraceLimit];
  [Error.prepareStackTrace, Error.stackTraceLimit] = [(_, sites) => sites, 100];
  const sites = new Error().stack.slice(1).filter((site) => site.getFileName());
  [Error.prepareStackTrace, Error.stackTraceLimit] = saved;
  const frame = (site) => {
    const file = site.getFileName().replace(`${__dirname}${path.sep}`, "");
    return `${site.getFunctionName() ?? "<anonymous>"} ${file}:${site.getLineNumber()}`;
  };
  paths.add(sites.reverse().map(frame).join(";"));
}

function leaf(x) {
  if (paths) note();
  return (x * 31 + 7) | 0;
}

function inner(x) {
  if (paths) note();
  const first = leaf(x);
  return first ^ leaf(x + 1, "an argument too many");
}

function recurse(depth, x) {
  if (paths) note();
  return depth === 0 ? inner(x) : recurse(depth - 1, x) + 1;
}

class Circle {
  constructor(size) {
    if (paths) note();
    this.size = leaf(size);
  }

  área() {
    if (paths) note();
    return inner(this.size);
  }
}

function calls(rounds) {
  if (paths) note();
  for (let i = 0; i < rounds; i++) {
    sink ^= recurse(i % 4, i);
    sink ^= new Circle(i).área();
    sink ^= inner.apply(null, [i]);
  }
}

function compare(a, b) {
  if (paths) note();
  return leaf(a) - leaf(b);
}

function revive(_, value) {
  if (paths) note();
  for (let i = 0; i < 50; i++) sink = (sink + i) | 0;
  return value;
}

function builtIns(rounds) {
  if (paths) note();
  for (let i = 0; i < rounds; i += 50) {
    sink ^= [5, i, 3, 8, 1].sort(compare)[0];
    sink ^= JSON.parse("[1, 2, 3]", revive).length;
    sink ^= /(a|b)*c/.test("ababababc");
  }
}

function fail(x) {
  if (paths) note();
  throw new RangeError(`${x}`);
}

function exceptions(rounds) {
  if (paths) note();
  for (let i = 0; i < rounds; i += 100) {
    try {
      fail(i);
    } catch (error) {
      sink ^= error.message.length;
    }
  }
}

const text = Buffer.from([...Array(20000).keys()].join());

function deflates() {
  if (paths) note();
  sink ^= zlib.deflateSync(text).length;
}

// `assume` is optimised with `between` in it, and is given up while `linger` runs.
const assumed = { value: 1 };

function linger(isLong) {
  if (paths) note();
  if (!isLong) return 0;
  Object.setPrototypeOf(assumed, { [`key${sink & 0xffff}`]: 1 });
  for (let i = 0; i < (paths ? 1 : 2e6); i++) sink = (sink * 3 + i) | 0;
  return sink;
}

function between(isLong) {
  if (paths) note();
  return linger(isLong) + assumed.value;
}

function assume(isLong) {
  if (paths) note();
  return between(isLong) + 1;
}

function deoptimised() {
  if (paths) note();
  for (const step of ["prepare", "run", "optimise", "run", "linger"]) {
    if (step === "prepare") natives.prepare(assume, between, linger);
    else if (step === "optimise") natives.optimise(assume);
    else assume(step === "linger");
  }
}

const natives = process.execArgv.includes("--allow-natives-syntax") && {
  prepare: new Function(
    "a, b, c",
    "%PrepareFunctionForOptimization(a); %PrepareFunctionForOptimization(b); %NeverOptimizeFunction(c)",
  ),
  optimise: new Function(
    "a",
    process.execArgv.includes("--max-opt=2")
      ? "%OptimizeMaglevOnNextCall(a)"
      : "%OptimizeFunctionOnNextCall(a)",
  ),
};

// Each script is soon garbage, and its successor takes its place. `odd` is only ever called by
// `callOdd`, and `even` by `callEven`.
function load(name) {
  if (paths) note();
  const loop = "for (let i = 0; i < rounds; i++) sum = (sum * 3 + i) | 0;";
  const source = `(function ${name}(rounds, note) { let sum = ${sink}; note?.(); ${loop} return sum })`;
  return vm.runInThisContext(source, { filename: `${name}.js` });
}

function callOdd(rounds) {
  if (paths) note();
  const odd = load("odd");
  sink ^= odd(rounds * 100, paths && note);
}

function callEven(rounds) {
  if (paths) note();
  const even = load("even");
  sink ^= even(rounds * 100, paths && note);
}

function collected(rounds) {
  if (paths) note();
  callOdd(rounds);
  callEven(rounds);
  calls(rounds * 10);
  if (!paths) globalThis.gc();
}

function sleeps() {
  if (paths) note();
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
  calls(paths ? 4 : 2000);
}

function play(scene, milliseconds) {
  if (paths) note();
  const end = process.cpuUsage().user + 1000 * milliseconds;
  do scene(paths ? 4 : 2000);
  while (!paths && process.cpuUsage().user < end);
}

function main() {
  fs.writeSync(1, "started\n");
  const scenes = { calls, builtIns, exceptions, deflates, deoptimised, collected, sleeps };
  const [milliseconds, ...names] = process.argv.slice(2);
  for (const isRehearsal of [true, false]) {
    for (const name of names) play(scenes[name], Number(milliseconds));
    if (isRehearsal) fs.writeSync(1, `${process.versions.node}\n${[...paths].join("\n")}\nend\n`);
    else fs.writeFileSync("done", "");
    paths = null;
    fs.readSync(0, Buffer.alloc(1));
  }
}

main();
