"""`turnstream worker` with its libraries wrapped: `python wrapped_worker.py FOLDER [OPTIONS]`.

It notes the time of each request to Temporal in FOLDER/requests, and raises where a file in FOLDER asks.
"""

import sys
import time
from pathlib import Path

from temporalio.service import WorkflowService

from turnstream.cli.main import main
from turnstream.relay.deliveries import Delivery
from turnstream.relay.mirror import Mirror


def wrap(owner, name, before):
    original = getattr(owner, name)

    def wrapped(*args, **options):
        before()
        return original(*args, **options)

    setattr(owner, name, wrapped)


def raise_while(flag):
    def check():
        if flag.exists():
            raise ZeroDivisionError(flag.name)

    return check


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    sys.argv[1] = "worker"
    with (folder / "requests").open("a", buffering=1) as requests:
        signal = WorkflowService, "signal_with_start_workflow_execution"
        wrap(*signal, lambda: requests.write(f"{time.monotonic()}\n"))
        wrap(*signal, raise_while(folder / "client-raises"))
        wrap(Mirror, "submit", raise_while(folder / "agent-raises"))
        wrap(Delivery, "sent", raise_while(folder / "sink-raises"))
        main()
