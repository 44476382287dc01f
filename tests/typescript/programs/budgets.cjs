// Opens a child of the carrier in its argument, waits until that is over a budget, and then tries a call.
const { setTimeout: sleep } = require("node:timers/promises");

const emitter = new (require(process.argv[2]).Emitter)({ enforceBudgets: true });
const call = () => fetch(`${process.env.PROVIDER_URL}/v1/responses`, { method: "POST", body: '{"model":"m","input":"x"}' });

async function main() {
  for (const [runtimeJobId, options] of Object.entries(JSON.parse(process.argv[3]))) {
    const work = async (turn) => {
      console.log(JSON.stringify(turn.carrier()));
      while (runtimeJobId !== "within" && !turn.overBudget) await sleep(10);
      await (await call()).text();
    };
    await emitter.turn({ runtimeJobId, ...options }, work).catch((error) => console.error(runtimeJobId, error.name));
  }
}

main();
