"""A gateway, run as a real process, and requests to it."""

import json
from http.client import HTTPConnection
from typing import NamedTuple

from tests.support.otlp import JSON, PROTOBUF, encoded, export
from tests.support.processes import TURNSTREAM, Worker
from turnstream.kafka.scanning import scan
from turnstream.local import free_port


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class Gateway(Worker):
    def __init__(self, folder, environment, **settings):
        port = free_port()
        command = (*TURNSTREAM, "gateway")
        super().__init__(folder, environment, command=command, web_port=port, gateway_port=port, **settings)
        self.url = f"http://127.0.0.1:{port}"

    def connect(self):
        return HTTPConnection("127.0.0.1", self.port, timeout=60)

    def post(self, path, body, media_type=JSON, headers=None):
        """A body that is an iterator goes in chunks, with no length."""
        connection = self.connect()
        try:
            connection.request("POST", path, body, {"Content-Type": media_type, **(headers or {})})
            response = connection.getresponse()
            return Answer(response.status, dict(response.headers), response.read())
        finally:
            connection.close()

    def deliver(self, path, body, media_type=JSON, headers=None):
        """Tries again after a 503, as a client should: on a busy machine, a first write may take too long."""
        for _ in range(10):
            if (answer := self.post(path, body, media_type, headers)).status != 503:
                break
        return answer

    def export(self, *spans, media_type=PROTOBUF):
        answer = self.deliver("/v1/traces", encoded(export(spans), media_type), media_type)
        assert answer.status == 200, answer


def topics_of(app):
    return {name for name in app.admin.list_topics(timeout=30).topics if name.startswith(app.settings.app_id)}


def every_value(app, *topics):
    """Of these topics, or of all that the app has."""
    batches = (some for topic in topics or topics_of(app) for some in scan(app.settings, topic))
    return [record.value() or b"" for some in batches for record in some]
