// Runs one turn, with one call, and then ends in the way that its argument names.
const [client, ending] = process.argv.slice(2);
const emitter = new (require(client).Emitter)();

async function call() {
  const body = JSON.stringify({ model: "m", messages: [{ role: "user", content: `#${process.env.JOB}#` }] });
  await (await fetch(`${process.env.PROVIDER_URL}/v1/chat/completions`, { method: "POST", body })).text();
  if (ending === "exit-in-turn") process.exit(3);
}

emitter.turn({ sessionId: "s", runtimeJobId: process.env.JOB }, call).then(() => {
  if (ending === "exit") process.exit(3);
  if (ending === "throw") throw new Error("uncaught");
  if (ending === "own-handler") process.on("SIGTERM", () => setImmediate(process.exit, 4));
  if (ending === "return") return;
  setInterval(() => {}, 1000);
  process.kill(process.pid, "SIGTERM");
});
