"""The relay, against a Temporal server and a broker of its own.

speed: 200 traces behind a 20 ms round trip, against a sender that waits for each answer.
fairness: those traces beside one whose answers are slow, and one that has many calls.
bound: three workers at 20 and 100 calls a second, with and without Redis, each for --seconds.
"""

import asyncio
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

from bench import harness
from tests.faults.relay.wrapping import request_times, wrapped
from tests.integration.relay.front import Front
from tests.integration.relay.scene import Scene, busiest_second, call, traces
from tests.support.processes import Worker
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for
from turnstream.local import Stack
from turnstream.model.tool_call import ToolCall
from turnstream.relay.signaller import Signaller

ROUND_TRIP_SECONDS = 0.02
TRACES = 200
UNBOUNDED = 1_000_000


@contextmanager
def relays(stack, host, count=1, **settings):
    """A new app with `count` workers, each of which holds its partitions."""
    scene = Scene({"TURNSTREAM_BROKERS": stack.kafka.address, "TURNSTREAM_APP_ID": uuid.uuid4().hex}, host)
    with tempfile.TemporaryDirectory() as name, ExitStack() as running:
        folder = Path(name)
        command = wrapped(folder, "--only", "relay")
        workers = [
            running.enter_context(
                Worker(folder / str(number), scene.environment, command=command, **settings)
            )
            for number in range(count)
        ]

        def are_balanced():
            held = [worker.wait_ready().metric("assigned_partitions") for worker in workers]
            return sum(held) == len(scene.partitions) and max(held) - min(held) <= 1

        wait_for(are_balanced, "the partitions to be shared out")
        yield scene, folder


def per_second(times):
    return (len(times) - 1) / (times[-1] - times[0])


async def send_one_by_one(settings, count):
    signaller, times = Signaller(settings), []
    for number in range(count):
        await signaller.send(ToolCall(**call(f"sequential-{number % 10}", number)), f"call-{number}")
        times.append(time.monotonic())
    return per_second(times)


def against_one_sender(report, stack, each):
    with (
        Proxy(stack.temporal.address, delay=ROUND_TRIP_SECONDS / 2) as proxy,
        relays(stack, proxy.address, relay_rate=UNBOUNDED) as (scene, folder),
    ):
        sequential = asyncio.run(send_one_by_one(scene.settings, 10 * each))
        scene.make_calls(traces(TRACES), each)
        scene.wait_drained(600)
        assert scene.trajectories() == scene.expected
        times = request_times(folder)
    # Calls rather than requests: a retry is no progress.
    relay = TRACES * each / (times[-1] - times[0])
    report.add("20 ms round trip", {"one sender's calls/s": sequential, "calls/s": relay})
    report.target("speed at a 20 ms round trip, over one sender's", relay / sequential, "at least", 8)


def seconds_for_the_rest(stack, each, odd_calls, odd_seconds):
    """How long the other traces take behind `odd_calls` of one whose every answer takes `odd_seconds`."""
    finished = {}

    def is_odd(request):
        return request.workflow_id.endswith("-odd")

    def note(request, _):
        if not is_odd(request):
            finished[request.request_id] = time.monotonic()

    with (
        Front(stack.temporal.address) as front,
        relays(stack, front.address, relay_rate=UNBOUNDED) as (scene, _),
    ):
        front.before = lambda request, _: time.sleep(odd_seconds if is_odd(request) else ROUND_TRIP_SECONDS)
        front.after = note
        scene.make_calls(["odd"], odd_calls)
        started = time.monotonic()
        scene.make_calls(traces(TRACES), each)
        wait_for(lambda: len(finished) == TRACES * each, "the other traces", 600)
    return max(finished.values()) - started


def beside_an_odd_trace(report, stack, each):
    alone = seconds_for_the_rest(stack, each, 0, 0)
    for case, calls, seconds in (("one slow trace", 100, 2), ("one busy trace", 600, ROUND_TRIP_SECONDS)):
        ratio = seconds_for_the_rest(stack, each, calls, seconds) / alone
        report.target(f"beside {case}: the others' time, over that alone", ratio, "at most", 1.5)


def at_the_bound(stack, rate, redis_url, seconds):
    """The average and the busiest second of three workers, as shares of the rate."""
    with relays(stack, stack.temporal.address, 3, relay_rate=rate, redis_url=redis_url) as (scene, folder):
        for partition in scene.partitions:
            scene.make_calls([f"{partition}-{number}" for number in range(rate // 2)], seconds + 2, partition)
        enough = rate * (seconds + 1)
        wait_for(lambda: len(request_times(folder)) > enough, "the requests", 10 * seconds + 30)
        times = request_times(folder)
    return per_second(times[rate:]) / rate, busiest_second(times) / rate


def measure(bench):
    options, report = bench.options, bench.report
    with Stack(bench.folder) as stack:
        if "speed" in options.only:
            against_one_sender(report, stack, options.calls_per_trace)
        if "fairness" in options.only:
            beside_an_odd_trace(report, stack, min(options.calls_per_trace, 8))  # all fit in the windows
        if "bound" in options.only:
            cases = product((20, 100), (stack.redis.url, ""))
            averages, peaks = zip(*(at_the_bound(stack, *one, options.seconds) for one in cases), strict=True)
            report.target("the lowest average, over the rate", min(averages), "at least", 0.9)
            report.target("the busiest second, over the rate", max(peaks), "at most", 1.1)


if __name__ == "__main__":
    harness.main(__doc__, measure, ["speed", "fairness", "bound"], calls_per_trace=25, seconds=15)
