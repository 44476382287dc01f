import assert from "node:assert/strict";
import { test } from "node:test";
import { Emitter, earlyFetch, LimitExceeded, REPLY, scene, until } from "./servers.mjs";

const onNode = { skip: !!process.versions.bun };

test(
  "a child takes its parent's session, trace and labels, also through a carrier",
  scene(async (it) => {
    const labels = { customer: "café", plan: 2 };
    const parent = await it.turn(
      async (turn) => {
        await it.emitter.turn({ runtimeJobId: "near", labels: { agent: "b" } }, () => it.call());
        await it.turn(() => {}, { runtimeJobId: "other", sessionId: "another" });
        assert.equal(it.emitter.currentTurn, turn);
        return turn;
      },
      { labels },
    );
    await it.emitter.turn({ runtimeJobId: "far", parent: new Headers(parent.carrier()) }, () => {});
    await it.outcomes();
    const told = Object.fromEntries(
      it.events.map((one) => [
        one.runtime_job_id,
        [
          one.parent_job_id,
          one.session_id,
          one.trace_id === parent.traceId,
          one.labels,
          one.outcome.observation_count,
        ],
      ]),
    );
    const inherited = { customer: "café", plan: "2" };
    assert.deepEqual(told, {
      [parent.runtimeJobId]: [undefined, "s", true, inherited, 0],
      near: [parent.runtimeJobId, "s", true, { ...inherited, agent: "b" }, 1],
      far: [parent.runtimeJobId, "s", true, inherited, 0],
      other: [undefined, "another", false, undefined, 0],
    });
  }),
);

test(
  "a call within the turns of two Emitters that share a gateway counts once",
  scene(async (it) => {
    const second = new Emitter({ url: it.gateway.url });
    await it.turn(async () => {
      await second.turn({ sessionId: "inner" }, () => it.call());
      await it.call();
    });
    await second.close();
    assert.deepEqual(await it.counts(), [1, 1]);
  }),
);

test(
  "bad options are left out with a warning, and the turn runs",
  scene(async (it) => {
    const labels = { kept: "", long: "x".repeat(300), half: "\ud83d", object: {} };
    assert.equal(await it.emitter.turn({ labels, maxCalls: -1, generation: "x", parent: 3 }, () => 7), 7);
    await it.outcomes();
    assert.deepEqual(it.events[0].labels, { kept: "" });
    for (const option of ["sessionId", "labels", "maxCalls", "generation"])
      assert.match(it.warnings.join(), new RegExp(option));
  }),
);

test(
  "a turn and a tool give their own error, and record how they ended",
  scene(async (it) => {
    for (const error of [new Error("mine"), new DOMException("", "AbortError"), undefined]) {
      const work = (turn) => turn.tool({ server: "files", tool: "read" }, () => Promise.reject(error));
      await assert.rejects(it.turn(work), (thrown) => thrown === error);
    }
    assert.deepEqual(
      (await it.outcomes()).map((one) => one.fault_code ?? one.status),
      ["agent_error", "cancelled", "agent_error"],
    );
    assert.deepEqual(
      it.events.filter((one) => one.tool).map((one) => one.outcome),
      ["tool_error", "cancelled", "tool_error"],
    );
  }),
);

async function* twoCalls(it) {
  for (const _ of [1, 2]) yield Buffer.from(await it.call());
}

function streamOf(source) {
  async function pull(controller) {
    const { done, value } = await source.next();
    done ? controller.close() : controller.enqueue(value);
  }
  return new ReadableStream({ pull }, { highWaterMark: 0 });
}

const RETURNED = {
  generator: (it) => twoCalls(it),
  iterable: (it) => ({ [Symbol.asyncIterator]: () => twoCalls(it) }),
  stream: (it) => streamOf(twoCalls(it)),
  response: (it) => new Response(streamOf(twoCalls(it))),
};
for (const [kind, make] of Object.entries(RETURNED)) {
  test(
    `a turn that returns a ${kind} lasts until that is read or dropped`,
    scene(async (it) => {
      const [read, dropped] = [await it.turn(() => make(it)), await it.turn(() => make(it))];
      assert.deepEqual(await it.outcomes(), []);
      await it.turn(async () => {
        for await (const chunk of read.body ?? read) assert.equal(String(chunk), REPLY);
      });
      await it.outcomes();
      for await (const _ of dropped.body ?? dropped) break;
      const ended = (await it.outcomes()).map((one) => `${one.status} ${one.observation_count}`);
      assert.deepEqual(ended.sort(), ["cancelled 1", "completed 0", "completed 2"]);
    }),
  );
}

test(
  "a response that is whole ends its turn, read or not",
  scene(async (it) => {
    const whole = Response.json({});
    assert.equal(await it.turn(() => whole), whole);
    assert.deepEqual(await it.counts(), [0]);
  }),
);

test(
  "work that outlives its turn costs the total, unless the turn waits for it",
  scene(async (it) => {
    const later = () => new Promise(setImmediate).then(() => it.call());
    let work;
    await it.turn((turn) => turn.waitUntil((work = later())));
    await work;
    await it.turn(() => void (work = later()));
    await work;
    const bound = await it.turn((turn) => turn.bind(it.call));
    assert.deepEqual((await it.counts()).sort(), [0, 1, null]);
    await bound();
    await it.outcomes();
    assert.deepEqual(
      it.replies.map((one) => [one.is_late, one.status]),
      [
        [undefined, 200],
        [undefined, 200],
        [true, 200],
      ],
    );
    assert.match(it.warnings.join(), /waitUntil/);
  }),
);

test(
  "a queue that an ended turn started does not bill it for the next turn",
  scene(async (it) => {
    const consume = await it.turn((turn) => turn.bind((task) => task()));
    await it.outcomes();
    await it.turn(() => consume(it.call));
    await it.turn((turn) => consume(turn.bind(it.call)));
    assert.deepEqual(await it.counts(), [0, null, 1]);
    assert.deepEqual(
      it.replies.map((one) => one.records?.length),
      [undefined, 1],
    );
  }),
);

for (const [name, through, options] of [
  ["later", (...args) => fetch(...args), {}],
  ["earlier", earlyFetch, onNode],
]) {
  test(
    `maxCalls stops the children too, but counts no refusal, for a client made ${name}`,
    options,
    scene(async (it) => {
      it.provide = (response) => response.writeHead(it.served === 1 ? 429 : 200).end(REPLY);
      const hidden = () => it.emitter.turn({}, () => it.call(through)).catch(() => {});
      const work = async () => {
        await hidden();
        await Promise.all([hidden(), hidden(), hidden()]);
      };
      await assert.rejects(it.turn(work, { maxCalls: 2 }), LimitExceeded);
      const ended = (await it.outcomes()).map(
        (one) => `${one.fault_code ?? one.status} ${one.observation_count}`,
      );
      assert.deepEqual(ended.sort(), [
        "completed 0",
        "completed 1",
        "completed 1",
        "limit_exceeded 0",
        "limit_exceeded 0",
      ]);
      assert.equal(it.served, 3);
    }),
  );
}

test(
  "maxTokens stops a turn once the gateway has counted them",
  scene(async (it) => {
    const work = async () => {
      for (;;) {
        await it.call();
        await until(() => it.emitter.delivered === it.served);
      }
    };
    await assert.rejects(it.turn(work, { maxTokens: 250 }), { name: "LimitExceeded", limit: "maxTokens" });
    assert.equal(it.served, 3);
  }),
);

test(
  "a reply that comes again counts once, and is in doubt if its id is short",
  scene(async (it) => {
    for (const id of ["chatcmpl-0123456789", "1"]) {
      it.provide = (response) => response.end(REPLY.replace("{", `{"id":"${id}",`));
      await it.turn(() => it.call().then(() => it.call()));
    }
    assert.deepEqual([await it.counts(), it.replies.length], [[1, null], 2]);
  }),
);

test(
  "spans that start in a turn are marked, and the turn takes their trace",
  scene(async (it) => {
    class Tracer {
      startSpan() {
        return {
          setAttribute(key, value) {
            this[key] = value;
          },
        };
      }
    }
    const span = { spanContext: () => ({ traceId: "abc" }) };
    const key = Symbol.for("opentelemetry.js.api.1");
    globalThis[key] = {
      trace: { getTracer: () => new Tracer() },
      context: { active: () => ({ getValue: () => span }) },
    };
    const isMarked = () => new Tracer().startSpan()["turnstream.counted"];
    const within = await it.turn((turn) => [isMarked(), turn.traceId]);
    delete globalThis[key];
    assert.deepEqual([...within, isMarked()], [true, "abc", undefined]);
  }),
);
