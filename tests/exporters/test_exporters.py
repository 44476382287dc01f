"""Real SDKs and exporters, unchanged, against a gateway, a worker and the stand-in provider."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.support.cluster import Topics
from tests.support.gateway import Gateway, every_value
from tests.support.processes import Worker
from tests.support.stand_in import SECRET, Reply, StandIn
from tests.support.waiting import wait_for
from turnstream.local.programs import conda_program

pytestmark = [pytest.mark.exporters, pytest.mark.timeout(900)]

HERE = Path(__file__).parent
OFFICIAL, OPENINFERENCE = "opentelemetry.instrumentation.genai.openai", "openinference.instrumentation.openai"


@pytest.fixture(scope="module")
def python_agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", "-r", HERE / "requirements.txt"], check=True)
    return [folder / "bin/python", HERE / "agent.py"]


@pytest.fixture(scope="module")
def node_agent(tmp_path_factory):
    folder, node = tmp_path_factory.mktemp("node"), conda_program("node", "nodejs=22")
    for name in ("package.json", "agent.js"):
        shutil.copy(HERE / name, folder)
    install = [node, node.with_name("npm"), "install", "--no-audit", "--no-fund", "--ignore-scripts"]
    subprocess.run(install, cwd=folder, check=True)
    return [node, folder / "agent.js"]


@pytest.fixture(scope="module")
def run(kafka, tmp_path_factory):
    """Runs an agent, checks its turn against what the provider served, and returns its tools' names."""
    environment = {"TURNSTREAM_BROKERS": kafka.address, "TURNSTREAM_APP_ID": f"test-{uuid.uuid4().hex[:12]}"}
    app = Topics(environment | {"TURNSTREAM_PARTITIONS": "1"})
    prices = tmp_path_factory.mktemp("prices") / "prices.toml"
    prices.write_text('[assume_provider]\n"gpt-*" = "openai"\n')  # the spans name the stand-in's address
    with (
        StandIn(decide=lambda _: Reply(input_tokens=100, output_tokens=10, cached_tokens=40)) as provider,
        Worker(
            tmp_path_factory.mktemp("worker"), environment, trace_quiet_seconds=2, prices_file=prices
        ) as worker,
        Gateway(tmp_path_factory.mktemp("gateway"), environment, partitions=1, gateway_token="t0") as gateway,
    ):
        gateway.wait_ready()
        variables = {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{gateway.url}/v1/traces",
            "OTEL_EXPORTER_OTLP_TRACES_HEADERS": "Authorization=Bearer%20t0",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "60000",
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
            **dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"), f"{provider.url}/v1"),
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "stand-in"),
        }

        def run(agent, *arguments):
            tag = uuid.uuid4().hex
            subprocess.run([*agent, tag, *arguments], env=os.environ | variables, check=True)
            [summary] = wait_for(
                lambda: [one for one in app.summaries() if one["session_id"] == tag], tag, 120
            )
            usage = summary["usage"]
            assert (summary["call_count"], usage["input_tokens"], usage["output_tokens"]) == provider.truth(
                tag
            )
            assert summary["cost_at_least_nano_usd"] > 0
            written = b"".join(every_value(app)).decode(errors="replace") + worker.log() + gateway.log()
            assert SECRET not in written
            assert "PRIVATE-CONTENT" not in written
            calls = map(json.loads, every_value(app, app.settings.tool_calls_topic))
            return [call["tool"] for call in calls if call["trace_id"] == summary["trace_id"]]

        yield run


@pytest.mark.parametrize("instrumentations", [[OFFICIAL], [OPENINFERENCE], [OFFICIAL, OPENINFERENCE]])
def test_opentelemetrys_python_sdk(run, python_agent, instrumentations):
    assert run(python_agent, *instrumentations) == []


@pytest.mark.parametrize("integration", ["OpenTelemetry", "LegacyOpenTelemetry"])
def test_the_vercel_ai_sdk(run, node_agent, integration):
    assert run(node_agent, integration) == ["weather"]
