import os
import sys
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import Annotated

import typer

from turnstream.cli.output import complain
from turnstream.errors import TurnstreamError


def command(
    sample: Annotated[bool, typer.Option("--sample", help="Start with four weeks of made-up turns.")] = False,
) -> None:
    """Run a local Kafka, Temporal and Redis with all of Turnstream on them, until Ctrl-C. Nothing is kept."""
    from turnstream.cli.local_run import ELSEWHERE, running
    from turnstream.cli.sending import send
    from turnstream.demo.running_turns import keep_running
    from turnstream.demo.sample import Sample

    os.environ.setdefault("TURNSTREAM_MODEL_EVENT_CONSUMER", "model-events-v1")  # the page shows single calls
    with (
        suppress(KeyboardInterrupt),
        running(ignored=(*ELSEWHERE, "TURNSTREAM_ARCHIVE_"), temporal_ui=True) as run,
        ExitStack() as held,
    ):
        made_up = Sample(datetime.now(UTC)) if sample else None
        if made_up and run.settings.budgets_file is None:
            (budgets := run.folder / "budgets.toml").write_text(made_up.budgets)
            os.environ["TURNSTREAM_BUDGETS_FILE"] = str(budgets)
        run.start_servers()
        if made_up:
            complain("Sending sample turns...")
            send(run.settings, made_up.records)
            held.enter_context(keep_running(run.settings))
        run.wait_until_ready()
        run.announce()
        complain(f"Temporal: {run.stack.temporal.ui_url}")
        logs = [held.enter_context(worker.log_path.open(errors="replace")) for worker in run.workers]
        while True:
            stopped = [worker for worker in run.workers if not worker.is_running()]
            for log in logs:
                sys.stderr.write(log.read())
            if stopped:
                raise TurnstreamError(f"the {stopped[0].name} stopped with code {stopped[0].exit_code}")
            time.sleep(0.2)
