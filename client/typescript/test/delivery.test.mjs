import assert from "node:assert/strict";
import { test } from "node:test";
import { Emitter, scene, until } from "./servers.mjs";

const FAULTS = {
  "no answer from": (response) => response.socket.destroy(),
  "has not answered yet": () => true,
  "answers 503: Kafka": (response) => response.writeHead(503).end('{"message":"Kafka is away"}'),
  "refuses the token": (response) => response.writeHead(401).end(),
  "upgrade the gateway": (response) => response.writeHead(404).end(),
  "answers 200": (response) => response.end("<html>Sign in</html>"),
};
for (const [cause, fault] of Object.entries(FAULTS)) {
  test(
    `turns run on and nothing is lost: ${cause}`,
    scene(async (it) => {
      const held = [];
      it.intercept = (response) => held.push(response) && fault(response);
      for (const _ of [1, 2, 3]) await it.turn(() => it.call());
      await until(() => held.length);
      while (!it.warnings.join().includes(cause)) assert.equal(await it.emitter.flush(0.02), false);
      it.intercept = undefined;
      for (const response of held) if (!response.writableEnded) response.socket?.destroy();
      assert.deepEqual([await it.counts(), it.emitter.drops], [[1, 1, 1], {}]);
    }),
  );
}

test(
  "a full queue drops tool calls first, and a lost reply costs its turn's total",
  scene(
    async (it) => {
      it.intercept = (response) => response.writeHead(503).end();
      await it.turn(async (turn) => {
        for (let calls = 0; calls < 30; calls++) {
          turn.toolCall({ server: "s", tool: "t", outcome: "ok", elapsedMillis: 1 });
          await it.call();
        }
      });
      it.intercept = undefined;
      assert.deepEqual(await it.counts(), [null]);
      assert.ok(it.replies.length > it.events.length);
      assert.equal(it.emitter.delivered + it.emitter.drops.queue_full, 61);
      assert.match(it.warnings.join(), /queue_full/);
    },
    { maxQueuedBytes: 20_000 },
  ),
);

test(
  "a batch that is too large is split, and a record that is refused alone is dropped",
  scene(async (it) => {
    it.intercept = (response, body) => body.includes("large") && response.writeHead(413).end();
    await Promise.all(["a", "b", "large", "c"].map((runtimeJobId) => it.turn(() => {}, { runtimeJobId })));
    assert.deepEqual(
      [await it.counts(), it.emitter.drops, it.emitter.lostTurns],
      [[0, 0, 0], { refused: 1 }, 1],
    );
  }),
);

test(
  "a flush waits for its own turns' outcomes, however busy the others are",
  scene(async (it) => {
    let isBusy = true;
    const others = (async () => {
      while (isBusy) await it.turn(() => it.call());
    })();
    await it.turn(() => it.call(), { runtimeJobId: "mine" });
    assert.equal(await it.emitter.flush(30), true);
    isBusy = false;
    assert.ok(it.events.some((one) => one.runtime_job_id === "mine"));
    await others;
  }),
);

test("a bad option is named at once", () => {
  assert.throws(() => new Emitter({ url: "gateway:4318" }), /TURNSTREAM_URL/);
  assert.throws(() => new Emitter({ providers: { "https://a/": "openai" } }), /providers/);
  assert.throws(() => new Emitter({ contextWindows: { m: "big" } }), /contextWindows/);
});
