/** Requests to the gateway. They avoid `fetch`, which frameworks patch to cache and to trace. */

import http from "node:http";
import https from "node:https";
import { urlToHttpOptions } from "node:url";
import { MessageChannel, receiveMessageOnPort, Worker } from "node:worker_threads";
import { outsideTurns } from "../scope.js";

/** Its status is 0 if none came, and then its text says why. */
export interface Answer {
  status: number;
  text: string;
  etag?: string | undefined;
}

const TIMEOUT_MILLIS = 10_000;
// A process that has nothing else to do waits this long for an answer, so that its exit need not resend.
const KEEPS_ALIVE_MILLIS = 1000;

// As text, so that no bundler has a file to find.
const COURIER = `
const { parentPort, workerData: { port, done } } = process.getBuiltinModule?.("node:worker_threads")
  ?? require("node:worker_threads");
parentPort.on("message", ({ url, headers, body }) =>
  fetch(url, { method: "POST", headers, body, redirect: "manual" })
    .then(async (answer) => ({ status: answer.status, text: await answer.text() }))
    .catch((error) => ({ status: 0, text: String(error.cause?.code ?? error.code ?? error.name) }))
    .then((answer) => { port.postMessage(answer); Atomics.store(done, 0, 1); Atomics.notify(done, 0); }));
`;

export class Gateway {
  readonly url: string;
  readonly #origin: string;
  readonly #headers: Record<string, string> = { "content-type": "application/json" };
  readonly #client: typeof http | typeof https;
  readonly #address: http.RequestOptions;
  #postOnThread?: (message: object, millis: number) => Answer | undefined;

  constructor(given: string, token: string | undefined) {
    const url = URL.canParse(given) ? new URL(given) : undefined;
    if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
      throw new TypeError(
        "url (TURNSTREAM_URL): expected the gateway's address, such as http://gateway:4318",
      );
    }
    if (/[^ -~]/.test(token?.trim() ?? "")) {
      throw new TypeError("gatewayToken (TURNSTREAM_GATEWAY_TOKEN): expected one line of ASCII");
    }
    if (token?.trim()) this.#headers.authorization = `Bearer ${token.trim()}`;
    this.#origin = url.origin;
    this.url = url.origin + url.pathname.replace(/\/+$/, "");
    this.#client = url.protocol === "https:" ? https : http;
    const { hostname, port } = urlToHttpOptions(url);
    const path = this.url.slice(url.origin.length);
    this.#address = { hostname, port, path, agent: new this.#client.Agent({ keepAlive: true }) };
  }

  /** A POST, or with no body a GET. Never rejects. */
  ask(path: string, body?: Buffer, headers?: Record<string, string>): Promise<Answer> {
    const method = body === undefined ? "GET" : "POST";
    const options = {
      ...this.#address,
      method,
      path: this.#address.path + path,
      headers: { ...this.#headers, ...headers },
    };
    return new Promise((resolve) => {
      const settle = (answer: Answer) => {
        timers.forEach(clearTimeout);
        resolve(answer);
      };
      const fail = (error: NodeJS.ErrnoException) => settle({ status: 0, text: error.code ?? error.name });
      const request = outsideTurns(() => this.#client.request(options));
      const timers = [
        setTimeout(() => request.socket?.unref?.(), body ? KEEPS_ALIVE_MILLIS : 0).unref(),
        setTimeout(() => {
          settle({ status: 0, text: `none within ${TIMEOUT_MILLIS / 1000} s` });
          request.destroy();
        }, TIMEOUT_MILLIS).unref(),
      ];
      request.on("error", fail).on("response", (response) => {
        const chunks: Buffer[] = [];
        response.on("error", fail).on("data", (chunk) => chunks.push(chunk));
        response.on("end", () => {
          const text = Buffer.concat(chunks).toString();
          settle({ status: response.statusCode ?? 0, text, etag: response.headers.etag });
        });
      });
      request.end(body);
    });
  }

  /** Blocks, for when the process is ending and its event loop will not run again. */
  postNow(path: string, body: Buffer, millis: number): Answer {
    this.#postOnThread ??= startCourier();
    const answer = this.#postOnThread({ url: this.url + path, headers: this.#headers, body }, millis);
    return answer ?? { status: 0, text: "none in time" };
  }

  /** Why this is not the answer that was wanted. */
  describe({ status, text }: Answer): string {
    if (!status) return `no answer from ${this.#origin} (${text})`;
    const message = /"message": ?"([^"]{1,300})"/.exec(text)?.[1];
    const remedy = status === 404 ? "check TURNSTREAM_URL, and upgrade the gateway" : message;
    const verb = status === 401 ? "refuses the token, with" : "answers";
    return `${this.#origin} ${verb} ${status}${remedy ? `: ${remedy}` : ""}`;
  }
}

function startCourier(): (message: object, millis: number) => Answer | undefined {
  const { port1, port2: port } = new MessageChannel();
  const done = new Int32Array(new SharedArrayBuffer(4));
  // Without the program's own preloads, which could be slow or start an Emitter of their own.
  const worker = new Worker(COURIER, {
    eval: true,
    execArgv: [],
    env: { ...process.env, NODE_OPTIONS: "" },
    workerData: { port, done },
    transferList: [port],
  });
  worker.on("error", () => {}).unref();
  return (message, millis) => {
    Atomics.store(done, 0, 0);
    worker.postMessage(message);
    Atomics.wait(done, 0, 0, millis);
    return receiveMessageOnPort(port1)?.message;
  };
}
