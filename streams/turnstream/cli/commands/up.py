import os
import time
from contextlib import suppress

from turnstream.cli.output import complain


def command() -> None:
    """Run all of Turnstream on this machine, with its own Kafka. Everything is kept in the data folder."""
    from turnstream.cli.local_run import running_for_good

    os.environ.setdefault("TURNSTREAM_MODEL_EVENT_CONSUMER", "model-events-v1")  # the page shows single calls
    os.environ.setdefault("MALLOC_ARENA_MAX", "2")  # or glibc keeps a pool of freed memory for each thread
    with suppress(KeyboardInterrupt), running_for_good() as (run, host):
        if run.settings.archive_url:
            run.start("archive", run.settings.archive_port)
        run.start_servers(host)
        run.wait_until_ready()
        run.announce(host)
        complain(f"Data and logs: {run.folder}")
        try:
            while True:
                run.supervisor.check()
                time.sleep(0.2)
        finally:
            complain("Stopping...")
