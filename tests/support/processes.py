"""Workers and commands, run as real processes and observed from outside."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException

from prometheus_client.parser import text_string_to_metric_families

from turnstream.local import Process, free_port

TURNSTREAM = (sys.executable, "-m", "turnstream")


class Worker(Process):
    """A worker with its own port and log. `start()` returns at once; `wait_ready()` waits."""

    def __init__(self, folder, environment, *args, data_dir=None, command=None, **settings):
        self.data_dir = data_dir or folder / "data"
        self.port = settings.pop("web_port", None) or free_port()
        settings |= {"data_dir": self.data_dir, "web_port": self.port}
        super().__init__(
            folder.name,
            [str(word) for word in command or (*TURNSTREAM, "worker", *args)],
            log=folder / "worker.log",
            environment={
                "PYTHONUNBUFFERED": "1",
                **environment,
                **{f"TURNSTREAM_{name.upper()}": str(value) for name, value in settings.items()},
            },
        )

    def start(self):
        self.launch()
        return self

    def wait_ready(self, timeout=60):
        self.wait_until(self.is_ready, timeout)
        return self

    def is_ready(self):
        try:
            return self.get("/readyz")[0] == 200
        except (OSError, HTTPException):
            return False

    def get(self, path):
        """The status and the text of the answer from the worker's web server."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=10)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def metric(self, name, **labels):
        """The sum of the samples called `turnstream_<name>` that carry these labels."""
        status, text = self.get("/metrics")
        assert status == 200, text
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == f"turnstream_{name}"
            and all(sample.labels.get(label) == str(value) for label, value in labels.items())
        )

    def log(self):
        """The output of all its runs; `output()` has the latest run's."""
        return self.log_path.read_text(errors="replace")


@contextmanager
def frozen(pid):
    """Suspend a process, as a long pause or a stalled machine would."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def run_cli(environment, *args, input=None, timeout=120):
    return subprocess.run(
        [*TURNSTREAM, *map(str, args)],
        env={**os.environ, **environment},
        input=input or "",
        capture_output=True,
        text=True,
        timeout=timeout,
    )
