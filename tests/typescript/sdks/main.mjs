import run from "./scenarios.cjs";

await run((name) => import(name));
