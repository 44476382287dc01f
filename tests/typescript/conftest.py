import os
import subprocess
import uuid

import pytest

from tests.support.cluster import Topics
from tests.support.gateway import Gateway
from tests.support.proxy import Proxy
from tests.support.recorded import summarize
from tests.support.stand_in import SECRET
from turnstream.kafka.scanning import scan
from turnstream.model.decoding import decode_event


class Service:
    """A real gateway and broker, behind a proxy that keeps every byte that clients send."""

    def __init__(self, topics, proxy):
        self.topics, self.proxy = topics, proxy
        self.environment = {
            "TURNSTREAM_URL": f"http://{proxy.address}",
            "TURNSTREAM_GATEWAY_TOKEN": "t0ken",
            **dict.fromkeys(
                ("OPENAI_AGENTS_DISABLE_TRACING", "DO_NOT_TRACK", "NEXT_TELEMETRY_DISABLED"), "1"
            ),
            "no_proxy": "127.0.0.1",
            "CONTENT": SECRET,
        }
        self.received = []
        proxy.hold(self.received.append, times=None)  # which is never true, so nothing is held

    def run(self, *command, cwd=None, check=True, **environment):
        environment = os.environ | self.environment | environment
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=200)
        assert not (check and done.returncode), (done.stdout + done.stderr)[-3000:]
        assert SECRET.encode() not in b"".join(self.received)
        return done

    def events(self):
        settings = self.topics.settings
        return [
            decode_event(one.value()) for some in scan(settings, settings.observations_topic) for one in some
        ]

    def summaries(self):
        """By job id, as a worker would account for what is in Kafka."""
        return {one.runtime_job_id: one for one in summarize(self.events())}


@pytest.fixture(scope="module")
def service(kafka, tmp_path_factory):
    app = {"TURNSTREAM_BROKERS": kafka.address, "TURNSTREAM_APP_ID": f"test-{uuid.uuid4().hex[:12]}"}
    app["TURNSTREAM_PARTITIONS"] = "1"
    topics = Topics(app)
    with (
        Gateway(tmp_path_factory.mktemp("gateway"), app, gateway_token="t0ken") as gateway,
        Proxy(f"127.0.0.1:{gateway.wait_ready().port}") as proxy,
    ):
        yield Service(topics, proxy)
        assert "Traceback" not in gateway.log()
