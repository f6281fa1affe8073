// Spends its time in V8's built-ins, which have no unwind data, and in what they call.
function sortNames(rows) {
  return rows.sort((a, b) => a.name.localeCompare(b.name));
}

function work() {
  const rows = [...Array(2000).keys()].map((id) => ({ id, name: `x${(id * 7919) % 2000}` }));
  /(a|b)*c/.test("ab".repeat(100));
  return sortNames(JSON.parse(JSON.stringify(rows))).join();
}

while (process.cpuUsage().user < 1.5e6) work();
