"""Keeps a broker running for `--brokers`, so that its preloaded topics serve many runs."""

import tempfile
from contextlib import suppress
from pathlib import Path

from bench.harness import local_kafka

if __name__ == "__main__":
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory() as name, local_kafka(Path(name)) as kafka:
        print(f"--brokers {kafka.address}", flush=True)
        kafka.nodes[0].wait()
