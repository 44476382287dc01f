"""What the TypeScript client adds to a call of OpenAI's SDK, beside OpenTelemetry's instrumentation.

The reply comes from memory, below Node's own `fetch`, so that no network's noise hides the difference.
Each round times some turns of five calls with neither, with the Emitter and with OpenTelemetry, in a new
order, in the same process. A figure is the median of the rounds' differences, in the process's CPU time.
It includes the turn or its root span, and delivery to a real gateway, which both do on the program's thread
at the round's end. Neither has a hook in place while another way is timed.
Both follow a turn with an `AsyncLocalStorage`, so what that adds alone is the least that either could.
The target is set against OpenTelemetry at its cheapest, with spans and no metrics or logs.
"""

import json
import os
import shutil
import statistics
import subprocess
from pathlib import Path

from bench import harness
from tests.support.gateway import Gateway
from tests.support.stand_in import Reply, model, wire
from tools.npm import install_packed
from turnstream.errors import TurnstreamError
from turnstream.local.programs import conda_program

PROGRAM = Path(__file__).parent / "node"
NODES = {"Node 20": "nodejs=20", "newest Node": "nodejs"}
CHAT = {"model": "gpt-4.1-mini", "messages": [{"role": "user", "content": "What is the weather in Paris?"}]}
# The request, the reply's chunks, the turns in a round, and the most that the client may add, as a share.
CASES = {
    "plain": (CHAT, 20, 20, 1),
    "stream": (CHAT | {"stream": True, "stream_options": {"include_usage": True}}, 300, 4, 0.5),
}
ADDED = {
    "context": "a context adds, µs",
    "turnstream": "the client adds, µs",
    "opentelemetry": "OpenTelemetry adds, µs",
}


def response(asked, chunks):
    request = wire.read_request("/v1/chat/completions", {}, json.dumps(asked).encode())
    headers, parts = wire.encode(model.answer(request, Reply(chunks=chunks), 1))
    head = f"HTTP/1.1 200 OK\r\ncontent-type: {headers['content-type']}\r\ntransfer-encoding: chunked\r\n\r\n"
    framed = [f"{len(part):x}\r\n{part.decode()}\r\n" for part in parts]
    whole = [head + framed[0], *framed[1:-1], f"{framed[-1]}0\r\n\r\n"]
    return whole if asked.get("stream") else ["".join(whole)]


def measure(bench):
    project = Path(shutil.copytree(PROGRAM, bench.folder / "node"))
    install_packed(project, PROGRAM / "package.json")
    with bench.app() as app, Gateway(app.folder / "gateway", app.environment) as gateway:
        environment = os.environ | {"TURNSTREAM_URL": gateway.wait_ready().url}
        for name, package in NODES.items():
            for case in bench.options.only:
                asked, chunks, turns, share = CASES[case]
                given = {"asked": asked, "parts": response(asked, chunks), "turns": turns, "calls": 5}
                done = subprocess.run(
                    [conda_program("node", package), project / "calls.cjs"],
                    input=json.dumps(given | {"rounds": bench.options.rounds}),
                    env=environment,
                    capture_output=True,
                    text=True,
                )
                if done.returncode:
                    raise TurnstreamError(done.stderr[-1000:])
                report(bench.report, f"{name}, {case}", json.loads(done.stdout), share)


def report(into, case, times, most):
    added = {
        title: statistics.median(one - bare for one, bare in zip(times[way], times["bare"], strict=True))
        for way, title in ADDED.items()
    }
    into.add(case, {"call alone, µs": statistics.median(times["bare"]), **added})
    _, ours, theirs = added.values()
    share = ours / theirs if theirs > 0 else float("inf")
    into.target(f"{case}: the client over OpenTelemetry", share, "at most", most)


if __name__ == "__main__":
    harness.main(__doc__, measure, CASES, rounds=60)
