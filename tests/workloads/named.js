// outerLoop -> hotLeaf, for process.argv[2] milliseconds of CPU time once it is ready.
function hotLeaf(seed) {
  let total = seed;
  for (let i = 0; i < 50000000; i++) total = (total * 31 + i) | 0;
  return total;
}

function outerLoop(ms) {
  const end = process.cpuUsage().user + ms * 1000;
  let total = 0;
  while (process.cpuUsage().user < end) total = hotLeaf(total);
  return total;
}

outerLoop(50);
require("fs").writeSync(1, "ready\n");
outerLoop(Number(process.argv[2]));

// hotLeaf is called seldom, because a sample taken while it has no frame yet can skip its caller.
