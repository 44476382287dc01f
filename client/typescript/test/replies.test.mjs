// Reading a reply changes nothing that the program or the provider can see.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import { test } from "node:test";
import { setImmediate as tick } from "node:timers/promises";
import { brotliCompressSync, deflateRawSync } from "node:zlib";
import { ASKED, EVENT, earlyFetch, REPLY, scene, standIn, until } from "./servers.mjs";

const onNode = { skip: !!process.versions.bun };

test(
  "each chunk arrives as it is sent, and a cancellation reaches the provider",
  scene(async (it) => {
    let open;
    it.provide = (response) => (open = response).write(EVENT);
    await it.turn(async () => {
      const response = await fetch(it.url, ASKED);
      const reader = response.body.getReader();
      for (let sent = 0; sent < 3; sent++) {
        assert.equal(Buffer.from((await reader.read()).value).toString(), EVENT);
        open.write(EVENT);
      }
      assert.deepEqual([response.url, response.status], [it.url, 200]);
      await Promise.all([reader.cancel(), once(open.socket, "close")]);
    });
    assert.deepEqual(await it.counts(), [1]);
    assert.equal(it.replies[0].cut_by, "incomplete");
  }),
);

test(
  "a reader that stops holds the provider up",
  onNode,
  scene(async (it) => {
    let [written, isBlocked] = [0, false];
    it.provide = async (response) => {
      while (written < 200e6 && !response.destroyed) {
        written += EVENT.length * 64;
        isBlocked = !response.write(EVENT.repeat(64));
        await (isBlocked ? new Promise((resolve) => response.once("drain", resolve)) : tick());
      }
    };
    await it.turn(async () => {
      const response = await fetch(it.url, ASKED);
      let [before, unchanged] = [0, 0];
      await until(() => {
        [unchanged, before] = [written === before ? unchanged + 1 : 0, written];
        return isBlocked && unchanged > 30;
      });
      assert.ok(written < 30e6);
      await response.body.cancel();
    });
  }),
);

test(
  "a reply from a cache or a mock is pulled only when it is read, and keeps its error",
  scene(async (it) => {
    let pulls = 0;
    const [chunk, broken] = [Buffer.from(EVENT), new Error("broken")];
    const pull = (controller) => (++pulls < 3 ? controller.enqueue(chunk) : controller.error(broken));
    standIn.fetch = async () =>
      new Response(new ReadableStream({ pull }, { highWaterMark: 0 }), { status: 201 });
    await it.turn(async () => {
      const response = await fetch(it.url, ASKED);
      const reader = response.body.getReader();
      for (const expected of [0, 1]) {
        await tick();
        assert.deepEqual([pulls, response.status], [expected, 201]);
        assert.equal((await reader.read()).value, chunk);
      }
      await assert.rejects(reader.read(), (error) => error === broken);
    });
    await it.outcomes();
    assert.deepEqual([it.replies[0].cut_by, it.replies[0].records.length], ["connection", 1]);
  }),
);

test(
  "the provider gets the same request, and the program its own abort",
  scene(async (it) => {
    const seen = [];
    it.provide = (response, request) => seen.push(request.rawHeaders) && response.end(REPLY);
    assert.equal(await it.turn(() => it.call()), await it.call());
    assert.deepEqual(seen[0], seen[1]);
    const [abort, reason] = [new AbortController(), new Error("mine")];
    it.provide = () => abort.abort(reason);
    await assert.rejects(
      it.turn(() => it.call(fetch, { signal: abort.signal })),
      (error) => error === reason,
    );
    assert.deepEqual(await it.counts(), [1, 1]);
  }),
);

test(
  "a reply is read however it is asked for or compressed, and though it is never read",
  onNode,
  scene(async (it) => {
    await it.turn(async () => {
      await (await fetch(new Request(it.url, ASKED))).text();
      await it.call(fetch, { body: Buffer.from(ASKED.body) });
      await it.call(earlyFetch);
      await fetch(new URL(it.url), ASKED);
      for (const [name, pack] of Object.entries({ br: brotliCompressSync, deflate: deflateRawSync })) {
        it.provide = (response) => response.setHeader("content-encoding", name).end(pack(REPLY));
        assert.equal(await it.call(), REPLY);
      }
    });
    assert.deepEqual(await it.counts(), [6]);
    assert.deepEqual(
      it.replies.map((one) => one.records[0].usage.prompt_tokens),
      Array(6).fill(90),
    );
  }),
);

test(
  "a request that its turn's end has cut stays as it stood, though its reply comes before the next send",
  scene(async (it) => {
    let answer, call;
    it.provide = (response) => (answer = () => response.end(REPLY));
    await it.turn(async () => {
      call = it.call();
      await until(() => answer);
    });
    answer();
    assert.equal(await call, REPLY);
    assert.deepEqual(await it.counts(), [1]);
    assert.deepEqual([it.replies[0].cut_by, it.replies[0].status], ["incomplete", undefined]);
  }),
);

test(
  "a redirect and a refused connection are no calls",
  scene(async (it) => {
    it.provide = (response, { url }) =>
      url.startsWith("/v1")
        ? response.writeHead(307, { location: "/v2/chat/completions" }).end()
        : response.end(REPLY);
    await it.turn(() => it.call());
    const { port } = await new Promise((resolve) => {
      const closed = http.createServer().listen(0, "127.0.0.1", () => {
        const address = closed.address();
        closed.close(() => resolve(address));
      });
    });
    await assert.rejects(it.turn(() => fetch(`http://127.0.0.1:${port}/v1/chat/completions`, ASKED)));
    assert.deepEqual((await it.counts()).sort(), [0, 1]);
  }),
);

test(
  "a request that waits for a connection enters no other turn",
  onNode,
  scene(async (it) => {
    await it.call();
    const key = Object.getOwnPropertySymbols(globalThis).filter((one) =>
      /undici.globalDisp/.test(one.description),
    );
    const Agent = key.map((one) => globalThis[one].constructor).find((one) => one.name === "Agent");
    for (const [through, allowed] of [
      [fetch, [1]],
      [earlyFetch, [1, null]],
    ]) {
      const dispatcher = new Agent({ connections: 1 });
      await Promise.all([1, 2, 3].map(() => it.turn(() => it.call(through, { dispatcher }))));
      for (const count of await it.counts()) assert.ok(allowed.includes(count), `${count}`);
      const jobs = it.replies.map((one) => one.runtime_job_id);
      assert.equal(new Set(jobs).size, jobs.length);
      await dispatcher.close();
    }
  }),
);

function post(url, body) {
  return once(http.request(url, { method: "POST", agent: false }).end(body), "response").then(([one]) =>
    one.resume(),
  );
}

const UNREAD = {
  "node:http": (it) => post(it.url, ASKED.body),
  "node:http2": async () => {
    const server = http2.createServer((_, response) => response.end()).listen(0, "127.0.0.1");
    await once(server, "listening");
    const session = http2.connect(`http://127.0.0.1:${server.address().port}`);
    await once(session.request({ ":method": "POST", ":path": "/model/m/converse" }).end().resume(), "end");
    session.close();
    server.close();
  },
  "not JSON": (it) =>
    fetch(`${it.provider.url}/v1/audio/transcriptions`, { method: "POST", body: new FormData() }),
  "cannot be read": () => {
    standIn.fetch = async () => new Response("{}");
    return fetch("https://api.mistral.ai/v1/conversations", ASKED);
  },
  "agent program": () => once(spawn("/no/such/claude", ["-p", "hi"]), "error"),
  "started a program": () => execFileSync(process.execPath, ["-e", "0"]),
};
for (const [cause, work] of Object.entries(UNREAD)) {
  test(
    `no total, and a warning: ${cause}`,
    onNode,
    scene(async (it) => {
      await it.turn(async () => void (await work(it)));
      assert.deepEqual(await it.counts(), [null]);
      assert.match(it.warnings.join(), new RegExp(cause));
    }),
  );
}

test(
  "a model's WebSocket costs the turn that writes to it, whoever opened it",
  onNode,
  scene(async (it) => {
    it.provider.server.on("upgrade", (_, socket) =>
      socket.end("HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"),
    );
    for (const path of ["/v1/realtime?model=m", "/chat"]) {
      const headers = { connection: "upgrade", upgrade: "websocket" };
      const [, socket] = await once(http.get(it.provider.url + path, { headers, agent: false }), "upgrade");
      await it.turn(() => socket.write(Buffer.from([0x81, 0x80, 0, 0, 0, 0])));
      socket.destroy();
    }
    assert.deepEqual(await it.counts(), [null, 0]);
  }),
);

test(
  "ordinary work costs no total",
  scene(async (it) => {
    await it.turn(async () => {
      execFileSync("sh", ["-c", "ls | cat"]);
      await post(`${it.provider.url}/v3/mail/messages`, "to=someone");
      await (
        await fetch(`${it.provider.url}/rooms/1/messages`, { method: "POST", body: '{"text":"hi"}' })
      ).text();
    });
    await it.call();
    assert.deepEqual([await it.counts(), it.replies, it.warnings], [[0], [], []]);
  }),
);
