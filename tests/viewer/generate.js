// `node generate.js FILE`: writes the benchmark's profile, as pprof with our timeline. It has
// 100,000 distinct stacks of 5,000 functions, and a million samples on 16 threads, and is seeded.

import { writeFileSync } from "node:fs";
import { gzipSync } from "node:zlib";

const [STACKS, SAMPLES, FUNCTIONS, THREADS] = [100_000, 1_000_000, 5000, 16];
const [SHALLOWEST, DEEPEST] = [12, 48];
const PERIOD_NS = 1_001_001;
const BLOCK_ENTRIES = 65_536;

let seed = 1;
/** From 0 up to `count`; the greater the skew, the likelier a small number. */
function random(count, skew = 1) {
  seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
  return Math.floor((seed / 2 ** 32) ** skew * count);
}

function varints(numbers) {
  const bytes = [];
  for (let rest of numbers) {
    for (; rest > 127; rest = Math.floor(rest / 128)) bytes.push((rest % 128) + 128);
    bytes.push(rest);
  }
  return Buffer.from(bytes);
}

/** A protobuf message, from pairs of a tag and a number or bytes. */
function message(...fields) {
  const parts = fields.flatMap(([tag, value]) =>
    typeof value === "number"
      ? [varints([tag * 8, value])]
      : [varints([tag * 8 + 2, value.length]), value],
  );
  return Buffer.concat(parts);
}

const strings = new Map([["", 0]]);
const text = (value) => strings.get(value) ?? strings.set(value, strings.size).size - 1;
const records = [];
const add = (tag, ...fields) => records.push(message([tag, message(...fields)]));

add(1, [1, text("samples")], [2, text("count")]);
add(1, [1, text("cpu")], [2, text("nanoseconds")]);
add(11, [1, text("cpu")], [2, text("nanoseconds")]);
records.push(message([10, (SAMPLES / THREADS) * PERIOD_NS], [12, PERIOD_NS]));
add(3, [1, 1], [5, text("/usr/bin/service")]);
for (let id = 1; id <= FUNCTIONS; id++) {
  const name = `service::module_${id % 97}::Type${id % 389}::method_${id}`;
  add(5, [1, id], [2, text(name)], [4, text(`src/module_${id % 97}.rs`)]);
  add(4, [1, id], [2, 1], [3, id * 64], [4, message([1, id], [2, 1 + random(900)])]);
}

// Each function has a few callees, and each new stack branches from an earlier one.
const stacks = [[1]];
const seen = new Set();
while (stacks.length <= STACKS) {
  const model = stacks[random(stacks.length)];
  const stack = model.slice(0, Math.max(model.length - random(model.length, 2), 1));
  const depth = SHALLOWEST + random(DEEPEST - SHALLOWEST);
  do stack.push(1 + ((stack.at(-1) * 31 + random(8, 2) * 613) % FUNCTIONS));
  while (stack.length < depth);
  if (seen.size < seen.add(stack.join()).size) stacks.push(stack);
}
stacks.shift();

// Stack N is thread N % THREADS's. Each is seen at least once, and a few are seen very often.
const counts = new Uint32Array(STACKS);
const entries = [];
for (let thread = 0; thread < THREADS; thread++) {
  for (let tick = 0; tick < SAMPLES / THREADS; tick++) {
    const turn = tick % 10 ? random(STACKS / THREADS, 4) : tick / 10;
    const stack = turn * THREADS + thread;
    counts[stack]++;
    entries.push({ stack, time: Math.floor((tick * PERIOD_NS) / 1000) + random(8) });
  }
}
stacks.forEach((stack, index) => {
  const labels = [
    message([1, text("pid")], [3, 100]),
    message([1, text("tid")], [3, 100 + (index % THREADS)]),
    message([1, text("process")], [2, text("service")]),
    message([1, text("thread")], [2, text(`worker ${index % THREADS}`)]),
  ];
  const values = varints([counts[index], counts[index] * PERIOD_NS]);
  add(2, [1, varints([...stack].reverse())], [2, values], ...labels.map((label) => [3, label]));
});
for (let first = 0; first < SAMPLES; first += BLOCK_ENTRIES) {
  const block = entries.slice(first, first + BLOCK_ENTRIES);
  const gaps = block.map(({ time }, index) => time - (block[index - 1]?.time ?? 0));
  const zigzag = gaps.map((gap) => (gap < 0 ? -2 * gap - 1 : 2 * gap));
  const samples = block.map(({ stack }) => 2 * stack);
  add(1000, [1, varints(samples)], [2, varints(zigzag)], [3, Buffer.alloc(block.length, 1)]);
}
for (const value of strings.keys()) records.push(message([6, Buffer.from(value)]));
writeFileSync(process.argv[2], gzipSync(Buffer.concat(records), { level: 1 }));
