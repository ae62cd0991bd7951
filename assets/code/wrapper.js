// Runs an artifact, gives it `makeApiShell`, and prints a frame that says how it ended.
async function run(encoded) {
  const [fs, os, path, util] = ["fs", "os", "path", "util"].map((name) => require(name));
  const job = JSON.parse(Buffer.from(encoded, "base64").toString());
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "artifact-"));
  const frame = { ok: false };
  const awaitsAnswer = new Error("hermes-sandbox makes this call, and runs the code again with its answer");
  // As a process of its own, work that the code did not await can still fail, so the frame comes last.
  const isOwnProcess = process.argv[1] === "-";
  // An exit drops what a pipe has not yet taken.
  process.stdout._handle?.setBlocking?.(true);
  let hasReported = false;
  const report = () => {
    if (hasReported) return;
    hasReported = true;
    fs.rmSync(folder, { recursive: true, force: true });
    process.stdout.write(job.marker + Buffer.from(JSON.stringify(frame)).toString("base64") + job.marker);
  };

  globalThis.makeApiShell = {
    input: job.input,
    setResult(result) {
      frame.result = JSON.parse(JSON.stringify(result));
    },
    callApiShell(scenarioId, path, { method = "GET", qs = null, header = null, body = null } = {}) {
      const request = JSON.parse(JSON.stringify({ scenarioId, path, method, qs, header, body }));
      const answer = job.answers.shift();
      if (!answer) {
        frame.request ??= request;
        if (isOwnProcess) process.exit(0);
        throw awaitsAnswer;
      }
      if (!util.isDeepStrictEqual(answer.request, request)) {
        throw new Error("The code made another call when it was replayed. It must be deterministic.");
      }
      return answer.data;
    },
  };

  for (const [name, text] of Object.entries(job.files)) {
    fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    fs.writeFileSync(path.join(folder, name), text);
  }
  const entry = path.join(folder, job.entry);
  const beside = require("module").createRequire(entry);
  const load = (name) => (name.startsWith(".") ? beside(name) : require(name));
  const module = (load.main = { exports: {} });
  let [hasFailed, hasFinished, isStuck] = [false, false, false];
  const fail = (error) => {
    hasFailed = true;
    if (error !== awaitsAnswer) console.error(error);
  };
  process.on("unhandledRejection", fail);
  process.once("beforeExit", () => (isStuck = !hasFinished));
  process.once("exit", (code) => {
    frame.ok = code === 0 && !hasFailed && !isStuck;
    report();
  });
  try {
    const AsyncFunction = run.constructor;
    const source = job.files[job.entry].replace(/^#!.*/, "");
    await new AsyncFunction("require", "module", "__dirname", source)(load, module, path.dirname(entry));
  } catch (error) {
    fail(error);
  }
  hasFinished = true;
  await new Promise(setImmediate);
  frame.ok = !hasFailed && !process.exitCode;
  if (!isOwnProcess) report();
}
