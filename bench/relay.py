"""The relay's speed, as ratios within one run. Prints JSON Lines, and exits 1 if a target is missed."""

import argparse
import asyncio
import json
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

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


def against_one_sender(stack, each):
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
    figures = {"sequential_per_second": sequential, "relay_per_second": relay, "ratio": relay / sequential}
    return {"case": "20 ms round trip", **figures, "met": relay >= 8 * sequential}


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


def beside_an_odd_trace(stack, each):
    alone = seconds_for_the_rest(stack, each, 0, 0)
    for case, calls, seconds in (("one slow trace", 100, 2), ("one busy trace", 600, ROUND_TRIP_SECONDS)):
        ratio = seconds_for_the_rest(stack, each, calls, seconds) / alone
        yield {"case": case, "seconds_without_it": alone, "ratio": ratio, "met": ratio <= 1.5}


def at_the_bound(stack, rate, redis_url, seconds):
    with relays(stack, stack.temporal.address, 3, relay_rate=rate, redis_url=redis_url) as (scene, folder):
        for partition in scene.partitions:
            scene.make_calls([f"{partition}-{number}" for number in range(rate // 2)], seconds + 2, partition)
        enough = rate * (seconds + 1)
        wait_for(lambda: len(request_times(folder)) > enough, "the requests", 10 * seconds + 30)
        times = request_times(folder)
    average, peak = per_second(times[rate:]) / rate, busiest_second(times) / rate
    case = f"3 workers at {rate}/s, {'with' if redis_url else 'without'} Redis"
    return {"case": case, "average": average, "busiest_second": peak, "met": average >= 0.9 and peak <= 1.1}


def cases(stack, options):
    yield against_one_sender(stack, options.calls_per_trace)
    yield from beside_an_odd_trace(stack, min(options.calls_per_trace, 8))  # so that all fit in the windows
    for rate in (20, 100):
        for redis_url in (stack.redis.url, ""):
            yield at_the_bound(stack, rate, redis_url, options.seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls-per-trace", type=int, default=25, help=f"for each of {TRACES} traces")
    parser.add_argument("--seconds", type=int, default=15, help="of each run at the rate bound")
    options = parser.parse_args()
    all_met = True
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack:
        for result in cases(stack, options):
            rounded = {name: round(one, 2) if type(one) is float else one for name, one in result.items()}
            print(json.dumps(rounded), flush=True)
            all_met &= result["met"]
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
