// An HTTP service and its clients, on loopback. Prints the microseconds that its requests took once warm.
// Usage: service.js [forever]
const http = require("node:http");

const CLIENTS = 8;
const rows = Array.from({ length: 200 }, (_, id) => ({ id, name: `item ${(id * 7919) % 200}` }));
const agent = new http.Agent({ keepAlive: true });

const server = http.createServer((request, response) => {
  const query = new URL(request.url, "http://localhost").searchParams.get("name") ?? "";
  const found = rows.filter((row) => row.name.includes(query));
  found.sort((a, b) => (a.name < b.name ? -1 : 1));
  response.setHeader("Content-Type", "application/json");
  response.end(JSON.stringify(found));
});

/** @param {number} port @param {number} requests */
async function client(port, requests) {
  for (let i = 0; i < requests; i++) {
    const options = { host: "127.0.0.1", port, agent, path: `/?name=${i % 10}` };
    await new Promise((done) => http.get(options, (reply) => reply.resume().on("end", done)));
  }
}

/** @param {number} port @param {number} requests */
function load(port, requests) {
  return Promise.all(Array.from({ length: CLIENTS }, () => client(port, requests)));
}

server.listen(0, "127.0.0.1", async () => {
  const { port } = server.address();
  await load(port, 400);
  const start = process.hrtime.bigint();
  await load(port, process.argv[2] ? Infinity : 1000);
  console.log(`${(process.hrtime.bigint() - start) / 1000n}`);
  agent.destroy();
  server.close();
});
