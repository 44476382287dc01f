"""Speed and memory of `summarize --from` in each format and of `read_summaries`, each beside a bare loop."""

import argparse
import json
import sys
import tempfile
import time
from itertools import chain, count, islice
from pathlib import Path

from bench.harness import local_kafka
from bench.meter import MEMORY, Meter
from bench.report import Report
from tests.integration.client.output import Output
from tests.support.processes import TURNSTREAM
from tests.unit.providers import records
from turnstream.kafka import clients
from turnstream.local import Process
from turnstream.model.limits import MAX_OBSERVATIONS
from turnstream.providers.formats import FILE_FORMATS

SPEED, SHARE = "records/s", "of a bare loop"
METHOD = (
    "Commands are timed whole, start-up included; their bare loop only parses each line as JSON. That of "
    "read_summaries only polls. Every run's output is checked."
)
PARSE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"
CHUNKS_A_CALL = 50


def groups(format, lines):
    """Endless lists of records: a streamed call of a model API, or a turn of an agent SDK."""
    for number in count(1):
        if format == "codex":
            yield records.codex_turn(str(number), (1000 * number - 500, 500), (1000 * number, 500))
        elif format == "claude-sdk":
            messages = [records.assistant(f"m{number}-{block // 2}") for block in range(6)]
            yield [*messages, records.result(f"r{number}")]
        else:
            first, middle, *rest = records.CALLS[format][1](f"id-{number}")
            yield [first, *[middle] * max(CHUNKS_A_CALL, lines // MAX_OBSERVATIONS), *rest]


def write(path, format, lines):
    """Returns how many lines it wrote, and the input tokens in them."""
    size = len(next(groups(format, lines)))
    wanted = max(1, lines // size)
    with path.open("w") as file:
        chosen = chain.from_iterable(islice(groups(format, lines), wanted))
        file.writelines(json.dumps(record) + "\n" for record in chosen)
    return wanted * size, wanted * {"codex": 1000, "claude-sdk": 739}.get(format, 100)


def run(log, *command):
    log.unlink(missing_ok=True)
    process = Process(log.stem, [str(word) for word in command], log=log)
    started = time.perf_counter()
    process.launch()
    try:
        with Meter(process) as meter:
            if process.wait():
                sys.exit(process.output()[-2000:])
    finally:
        process.kill()
    return time.perf_counter() - started, meter.peak_mb


def summarize(report, folder, format, lines, runs):
    path, log = folder / "input.jsonl", folder / "summarize.log"
    lines, tokens = write(path, format, lines)
    for _ in range(runs):
        bare, _ = run(log, sys.executable, "-c", PARSE, path)
        seconds, peak = run(log, *TURNSTREAM, "summarize", "--from", format, path)
        with log.open() as printed:
            summaries = (json.loads(line)["usage"] for line in printed)
            found = sum((one["reported_usage"] or one["usage"])["input_tokens"] for one in summaries)
        if found != tokens:
            sys.exit(f"{format}: {found} input tokens, expected {tokens}")
        report.add(
            f"summarize --from {format}", {SPEED: lines / seconds, SHARE: bare / seconds, MEMORY: peak}
        )


def rate(items, expected):
    """From the first item on, which leaves out joining the group."""
    next(items)
    started = time.perf_counter()
    if sum(1 for _ in islice(items, expected - 1)) != expected - 1:
        sys.exit("summaries are missing")
    return (expected - 1) / (time.perf_counter() - started)


def read(report, folder, summaries, runs):
    with local_kafka(folder) as kafka:
        output = Output({"TURNSTREAM_BROKERS": kafka.address, "TURNSTREAM_APP_ID": "bench"})
        output.write(*(f"job-{number}" for number in range(summaries)))
        for number in range(runs):
            consumer = clients.consumer(output.settings, f"bare-{number}")
            consumer.subscribe([output.settings.turn_usage_topic])
            bare = rate(iter(lambda consumer=consumer: consumer.poll(30), None), summaries)
            consumer.close()
            with output.reader(f"typed-{number}") as reader:
                typed = rate(reader, summaries)
            report.add("read_summaries", {SPEED: typed, SHARE: typed / bare})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=200_000, help="of each format's file")
    parser.add_argument("--summaries", type=int, default=100_000, help="to read; 0 leaves that out")
    parser.add_argument("--formats", nargs="*", choices=FILE_FORMATS, default=FILE_FORMATS)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    report = Report(METHOD)
    with tempfile.TemporaryDirectory() as folder:
        for format in options.formats:
            summarize(report, Path(folder), format, options.lines, options.runs)
        if options.summaries > 1:
            read(report, Path(folder), options.summaries, options.runs)
    report.show()


if __name__ == "__main__":
    main()
