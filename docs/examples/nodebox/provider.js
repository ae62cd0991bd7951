// A whole provider. It isolates nothing: put your vendor's calls in open, execute, cancel and close.
const { spawn } = require("node:child_process");
const readline = require("node:readline");

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const running = new Map();

const methods = {
  initialize: () => ({
    protocol: 1,
    providers: [{ name: "nodebox", is_remote: false, is_container: false, abilities: { streaming: true } }],
  }),
  probe: () => ({ state: "ready", detail: `Node.js ${process.version}` }),
  check: () => [{ ok: true, label: "account", detail: "none is needed" }],
  open: () => ({}),
  close: () => ({}),
  cancel: ({ id }) => running.get(id)?.kill("SIGKILL"),
  execute: ({ command, stdin }, id) =>
    new Promise((resolve, reject) => {
      const child = spawn("/bin/sh", ["-c", command]);
      running.set(id, child);
      for (const stream of [child.stdout, child.stderr]) {
        stream.setEncoding("utf8").on("data", (text) => send({ method: "output", params: { id, text } }));
      }
      child.stdin.on("error", () => {}).end(stdin);
      child.on("error", reject).on("close", (code) => {
        running.delete(id);
        resolve({ exit_code: code ?? 137 });
      });
    }),
};

readline
  .createInterface({ input: process.stdin })
  .on("close", () => process.exit())
  .on("line", async (line) => {
    const { id, method, params } = JSON.parse(line);
    try {
      const result = await methods[method](params, id);
      if (id !== undefined) send({ id, result });
    } catch (error) {
      if (id !== undefined) send({ id, error: { code: -32000, message: error.message } });
    }
  });
