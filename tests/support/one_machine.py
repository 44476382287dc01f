"""`turnstream up`, run as its users run it, on ports of its own."""

import json
from contextlib import suppress
from http.client import HTTPConnection, HTTPException

import psutil

from tests.support.processes import TURNSTREAM, run_cli
from turnstream.local import Process, free_port

PARTS = ("kafka.Kafka", "start-dev", "redis-server", "trajectory-worker", "worker", "serve", "gateway")
"""A word of each part's command line."""


class Up(Process):
    def __init__(self, folder, **settings):
        self.data_dir = folder / "data"
        ports = ("web_port", "serve_port", "gateway_port", "archive_port")
        self.settings = {name: free_port() for name in ports} | {
            "brokers": f"127.0.0.1:{free_port()}",
            "temporal_host": f"127.0.0.1:{free_port()}",
            "data_dir": self.data_dir,
            **settings,
        }
        environment = {f"TURNSTREAM_{name.upper()}": str(value) for name, value in self.settings.items()}
        super().__init__("up", [*TURNSTREAM, "up"], log=folder / "up.log", environment=environment)

    def wait_ready(self):
        self.wait_until(lambda: "Data and logs:" in self.output(), 240)

    def stop(self, timeout=120):
        return super().stop(timeout)

    def processes(self):
        return psutil.Process(self.pid).children(recursive=True)

    def part(self, word):
        """None while it is down."""
        for process in psutil.Process(self.pid).children():
            with suppress(psutil.Error):
                if any(one.rpartition("/")[2].partition(" ")[0] == word for one in process.cmdline()):
                    return process
        return None

    def run_beside(self, *words):
        """Another command, with the same Kafka."""
        return run_cli({"TURNSTREAM_BROKERS": self.settings["brokers"]}, *words)

    def post(self, events):
        """Whether the gateway acknowledged them."""
        return self._ask("gateway", "POST", "/v1/events", "\n".join(map(json.dumps, events))) is not None

    def totals(self):
        """The one row of the page's API, or None if it does not answer."""
        answer = self._ask("serve", "GET", "/api/usage")
        return answer and next(iter(json.loads(answer)["rows"]), None)

    def _ask(self, server, method, path, body=None):
        connection = HTTPConnection("127.0.0.1", self.settings[f"{server}_port"], timeout=30)
        headers = {"Content-Type": "application/x-ndjson"}
        if token := self.settings.get(f"{server}_token"):
            headers["Authorization"] = f"Bearer {token}"
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.read() if response.status < 300 else None
        except (OSError, HTTPException):
            return None
        finally:
            connection.close()
