"""What capture adds to a request of each HTTP client, against the stand-in provider on loopback.

Each round makes one request with no Emitter open and one in a turn, each on a new connection. A figure is
the median of the rounds' differences, in the calling thread's CPU time. Every turn's total is checked.
"""

import os
import statistics
import time
from functools import partial

from bench import harness
from bench.capture import BARE, CAPTURE, CASES, without_collections
from tests.integration.capture.clients import CLIENTS
from tests.support.recorded import Recorded, totals
from tests.support.stand_in import Reply, StandIn
from turnstream.errors import TurnstreamError

NAMES = ("httpx-sync", "httpx-async", "httpx2-sync", "httpx2-async", "aiohttp", "requests", "botocore")


def micros(call):
    with without_collections():
        started = time.thread_time()
        call()
        return 1e6 * (time.thread_time() - started)


def captured_micros(call, provider):
    provider.served.clear()
    with Recorded() as emitter:
        with emitter.turn(session_id="s") as turn:
            taken = micros(call)
        if totals(emitter.summary(turn)) != provider.truth():
            raise TurnstreamError("a turn's total is not what was served")
    return taken


def measure(bench):
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"
    for case, (asked, chunks, _) in CASES.items():
        for name in bench.options.only:
            with StandIn(lambda _, chunks=chunks: Reply(chunks=chunks)) as provider:
                url = f"{provider.url}/chat/completions"
                call = partial(CLIENTS[f"{name}-whole"], url, {"model": "gpt-5", **asked})
                pairs = [(micros(call), captured_micros(call, provider)) for _ in range(bench.options.rounds)]
            alone = statistics.median(bare for bare, _ in pairs)
            added = statistics.median(captured - bare for bare, captured in pairs)
            bench.report.add(f"{case}, {name}", {BARE: alone, CAPTURE: added})


if __name__ == "__main__":
    harness.main(__doc__, measure, NAMES, rounds=60)
