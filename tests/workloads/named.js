// outerLoop -> hotLeaf, for process.argv[2] milliseconds of CPU time once it is ready.
// The calls are short, so that some samples fall in a prologue or an epilogue.
function hotLeaf(seed) {
  let total = seed;
  for (let i = 0; i < 100; i++) total = (total * 31 + i) | 0;
  return total;
}

function outerLoop(ms) {
  const end = process.cpuUsage().user + ms * 1000;
  let total = 0;
  while (process.cpuUsage().user < end) for (let i = 0; i < 10000; i++) total = hotLeaf(total);
  return total;
}

outerLoop(50);
require("fs").writeSync(1, "ready\n");
outerLoop(Number(process.argv[2]));
