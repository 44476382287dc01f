import sys
import time
from contextlib import ExitStack, suppress

from turnstream.cli.output import complain
from turnstream.errors import TurnstreamError


def command() -> None:
    """Run a local Kafka, Temporal and Redis with the workers on them, until Ctrl-C. Nothing is kept."""
    from turnstream.cli.local_run import ELSEWHERE, running

    with (
        suppress(KeyboardInterrupt),
        running(ignored=ELSEWHERE, temporal_ui=True) as run,
        ExitStack() as files,
    ):
        complain("Ready. In another shell:")
        for name, value in {**run.stack.environment(), "TURNSTREAM_APP_ID": run.settings.app_id}.items():
            print(f"export {name}={value}", flush=True)
        complain(f"Metrics: http://127.0.0.1:{run.settings.web_port}/metrics")
        complain(f"Temporal: {run.stack.temporal.ui_url}")
        logs = [files.enter_context(worker.log_path.open(errors="replace")) for worker in run.workers]
        while True:
            stopped = [worker for worker in run.workers if not worker.is_running()]
            for log in logs:
                sys.stderr.write(log.read())
            if stopped:
                raise TurnstreamError(f"the {stopped[0].name} stopped with code {stopped[0].exit_code}")
            time.sleep(0.2)
