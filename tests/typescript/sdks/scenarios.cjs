// Runs each scenario with each SDK, all at once. A turn's id is the tag in its prompt.
const makers = require("./agents.cjs");

const SCENARIOS = {
  plain: {},
  stream: { stream: true },
  gzip: {},
  tools: { tools: true },
  "stream-tools": { stream: true, tools: true },
  retry: {},
  "failed-first": {},
  abort: { stream: true },
  limit: { tools: true },
};

module.exports = async (load) => {
  const [run, order] = process.argv.slice(2);
  // "early" clients are made before turnstream-client is even imported.
  if (order !== "early") await load("turnstream-client");
  const asks = {};
  for (const [sdk, make] of Object.entries(makers)) asks[sdk] = await make(load);
  const { Emitter } = await load("turnstream-client");
  const emitter = new Emitter();

  const errors = {};
  const turns = Object.entries(asks).flatMap(([sdk, ask]) =>
    Object.entries(SCENARIOS).map(async ([scenario, options]) => {
      const id = `${run}.${sdk}.${scenario}`;
      const abort = new AbortController();
      const aborting = scenario === "abort" && { signal: abort.signal, onText: () => abort.abort() };
      const turn = { sessionId: "s", runtimeJobId: id, maxCalls: scenario === "limit" ? 1 : undefined };
      await emitter
        .turn(turn, () => ask(`#${id}# ${process.env.CONTENT}`, { ...options, ...aborting }))
        .catch((error) => {
          errors[id] = error.name === "LimitExceeded" ? error.name : String(error.stack);
        });
    }),
  );
  await Promise.all(turns);
  console.log(JSON.stringify({ turns: turns.length, errors, isFlushed: await emitter.flush(60) }));
};
