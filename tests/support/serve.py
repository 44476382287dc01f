"""`turnstream serve` as a real process."""

import json
from http.client import HTTPConnection

from tests.support.processes import TURNSTREAM, Worker
from tests.support.waiting import wait_for
from turnstream.local import free_port


class Serve(Worker):
    def __init__(self, folder, environment, *arguments, **settings):
        port = free_port()
        super().__init__(
            folder,
            environment,
            command=(*TURNSTREAM, "serve", *arguments),
            web_port=port,
            serve_port=port,
            **settings,
        )

    def request(self, path, method="GET", body=None, **headers):
        """The status, the headers and the body."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(
                method, path, body, {name.replace("_", "-"): one for name, one in headers.items()}
            )
            response = connection.getresponse()
            return response.status, response.headers, response.read()
        finally:
            connection.close()

    def json(self, path, **headers):
        """Empty while the server is starting, or mending its store."""
        try:
            status, _, body = self.request(path, **headers)
        except ConnectionRefusedError:
            assert self.is_running(), self.log()
            return {}
        assert status in (200, 503), body
        return json.loads(body) if status == 200 else {}

    def wait_for_rows(self, path, expected, **headers):
        wait_for(lambda: self.json(path, **headers).get("rows") == expected, f"the plain sum at {path}", 120)
