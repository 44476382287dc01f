"""No engine runs here. Our own services' commands run on the host, against the local stack."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.integration.ops.files import OPS, ROOT, SECRETS, alerts, compose, dockerfile, load, run_compose
from tests.integration.ops.prometheus import Prometheus
from tests.integration.relay.scene import call
from tests.support.events import observation, outcome, turn
from tests.support.processes import run_cli
from tests.support.registry import schema_registry
from tests.support.waiting import wait_for
from turnstream.local import free_port
from turnstream.local.programs import conda_program

OURS = ("worker", "trajectory-worker", "lag-exporter", "gateway", "serve", "archive")


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return compose(tmp_path_factory.mktemp("compose"))


def test_every_service_is_pinned_checked_and_on_loopback(services):
    assert services.keys() == {
        *OURS,
        "kafka",
        "schema-registry",
        "redis",
        "temporal",
        "prometheus",
        "grafana",
    }
    images = [words[0] for name, words in dockerfile() if name == "FROM"]
    for name, service in services.items():
        images += [] if name in OURS else [service["image"]]
        assert service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(
            Path(one["source"]).exists() for one in service.get("volumes", ()) if one["type"] == "bind"
        )
    assert all(re.search(r":v?\d+\.\d+\.\d+", image) for image in images)


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing, tmp_path):
    run = run_compose(tmp_path, SECRETS | {missing: ""})
    assert (run.returncode != 0, missing in run.stderr) == (True, True)


def test_grafana_wants_its_password(services):
    settings = services["grafana"]["environment"]
    assert settings["GF_SECURITY_ADMIN_PASSWORD"] == SECRETS["GRAFANA_PASSWORD"]
    assert "GF_AUTH_ANONYMOUS_ENABLED" not in settings


def test_the_services_find_each_other(services):
    settings = services["worker"]["environment"]
    assert (
        f"//{settings['TURNSTREAM_BROKERS']}"
        in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    )
    workers, lag, gateway, serve, archive = load("prometheus/prometheus.yml")["scrape_configs"]
    assert workers["dns_sd_configs"][0]["names"] == ["worker"]
    assert [str(workers["dns_sd_configs"][0]["port"])] == dict(dockerfile())["EXPOSE"]
    assert lag["static_configs"][0]["targets"] == [f"lag-exporter:{services['lag-exporter']['command'][-1]}"]
    port = services["gateway"]["environment"]["TURNSTREAM_GATEWAY_PORT"]
    assert gateway["static_configs"][0]["targets"] == [f"gateway:{port}"]
    port = services["serve"]["environment"]["TURNSTREAM_SERVE_PORT"]
    assert serve["static_configs"][0]["targets"] == [f"serve:{port}"]
    port = services["archive"]["environment"]["TURNSTREAM_ARCHIVE_PORT"]
    assert archive["static_configs"][0]["targets"] == [f"archive:{port}"]
    for name in ("archive", "serve"):
        mounts = {one["target"]: one["source"] for one in services[name]["volumes"]}
        assert mounts[services[name]["environment"]["TURNSTREAM_ARCHIVE_URL"]] == "archive"
    (provider,) = load("grafana/provisioning/dashboards/turnstream.yml")["providers"]
    mounts = {one["target"]: one["source"] for one in services["grafana"]["volumes"]}
    assert mounts[provider["options"]["path"]] == str(OPS / "grafana/dashboards")


class Deployment:
    """Our own services, with each address in their definitions replaced by a local one."""

    def __init__(self, services, addresses, environment, workers, programs):
        jobs = ("worker", "lag", "gateway", "serve", "archive")
        self.ports = {f"turnstream-{job}": free_port() for job in jobs}
        text = json.dumps({name: services[name] for name in OURS})
        ports = dict(
            zip(("6066", "6067", "4318", "6068", "6069"), map(str, self.ports.values()), strict=True)
        )
        local = addresses | ports
        self._services = json.loads(re.sub("|".join(local), lambda found: local[found[0]], text))
        self._programs = programs
        self.app_id = environment["TURNSTREAM_APP_ID"]
        own = {"TURNSTREAM_APP_ID": self.app_id, "TURNSTREAM_TEMPORAL_TASK_QUEUE": self.app_id}
        self.environment = self._services["worker"]["environment"] | own
        self.processes = {
            name: workers(
                service["environment"] | own,
                command=[programs / "turnstream", *service["command"]],
                web_port=self.ports["turnstream-worker"],
            )
            for name, service in self._services.items()
        }

    def is_healthy(self, name):
        _, command, *arguments = self._services[name]["healthcheck"]["test"]
        variables = os.environ | self.environment | {"no_proxy": "127.0.0.1"}
        run = subprocess.run([self._programs / command, *arguments], env=variables, capture_output=True)
        return run.returncode == 0

    def wait_healthy(self):
        self.processes["worker"].wait_ready()
        for name in OURS:
            self.processes[name].wait_until(lambda name=name: self.is_healthy(name))

    def send(self, records):
        run = run_cli(self.environment, "send", "-", input="\n".join(map(json.dumps, records)))
        assert run.returncode == 0, run.stderr


@pytest.fixture
def deploy(services, environment, temporal, redis_server, workers, tmp_path):
    with schema_registry() as (url, _):
        addresses = {
            "kafka:19092": environment["TURNSTREAM_BROKERS"],
            "http://schema-registry:8081": url,
            "redis://redis:6379/0": redis_server.url,
            "temporal:7233": temporal.address,
        }
        named = services["worker"]["environment"].values()
        assert {value for value in named if ":" in value} == addresses.keys()
        addresses["/var/lib/turnstream-archive"] = str(tmp_path / "archive")
        here = Path(sys.executable).parent
        yield lambda programs=here: Deployment(services, addresses, environment, workers, programs)


def dashboard_queries():
    panels = json.loads((OPS / "grafana/dashboards/turnstream.json").read_text())["panels"]
    targets = [target for panel in panels for target in panel.get("targets", ())]
    return [target["expr"].replace("$__rate_interval", "1m") for target in targets]


def autoscaler_query(group):
    (rule,) = load("prometheus/adapter-values.yml")["rules"]["external"]
    query = rule["metricsQuery"].replace("<<.Series>>", rule["seriesQuery"])
    return query.replace("<<.LabelMatchers>>", f'group="{group}"')


def load_of(name):
    """A turn with an occupancy and a cost, an empty one, and a tool call."""
    priced = observation(name, "a", context_limit_tokens=1000, model="gpt-4o", provider="openai")
    priced["observation"]["usage"]["cache_read_input_tokens"] = 0
    return [priced, outcome(name, 1), outcome(f"{name}-empty", 0), call(name)]


@pytest.mark.parametrize(
    "hold", [pytest.param("2s", id="hurried"), pytest.param(None, id="as-shipped", marks=pytest.mark.chaos)]
)
def test_the_dashboard_shows_a_working_worker_and_a_stopped_one_fires_the_alert(deploy, tmp_path, hold):
    deployment = deploy()
    group = deployment.app_id
    with Prometheus(tmp_path / "prometheus", deployment.ports, hold) as prometheus:
        deployment.wait_healthy()
        unanswered, rounds = set(dashboard_queries()), iter(range(1000))
        assert len(unanswered) > 25

        def all_answered():
            deployment.send(load_of(f"{group}-{next(rounds)}"))
            for query in list(unanswered):
                if (values := prometheus.query(query)) and not any(map(math.isnan, values)):
                    unanswered.remove(query)
            return not unanswered

        wait_for(all_answered, unanswered)
        prometheus.wait_until(lambda: prometheus.query(autoscaler_query(group)) == [0])
        with suppress(AssertionError):  # the next line names those that go on
            wait_for(lambda: not prometheus.firing(), "no alert")
        assert prometheus.firing() == set()
        for rule in alerts().values():
            prometheus.query(rule["expr"])

        assert deployment.processes["worker"].stop() == 0
        assert not deployment.is_healthy("worker")
        deployment.send(turn("unread"))
        no_worker = {("TurnstreamNoWorker", group), ("TurnstreamNoWorker", f"{group}.relay")}
        prometheus.wait_until(lambda: no_worker <= prometheus.firing())
        prometheus.wait_until(lambda: prometheus.query(autoscaler_query(group)) == [3])
        assert prometheus.query(f'max(turnstream_consumer_lag_seconds{{group="{group}"}})')[0] > 0


@pytest.mark.packages
@pytest.mark.timeout(900)
def test_the_dockerfile_installs_a_working_program(deploy, tmp_path):
    """Its COPY and RUN steps, with its Python version, in a folder that stands for the container's root."""
    steps = dockerfile()
    build = steps[1 : [name for name, _ in steps].index("FROM", 1)]
    version = re.search(r":(\d+\.\d+)", steps[0][1][0])[1]
    python = conda_program("python", f"python={version}")
    allowed = re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    source = tmp_path / "src"
    source.mkdir()
    for name, words in build:
        if name == "COPY":
            assert set(words[:-1]) <= set(allowed)
            for one in words[:-1]:
                if (ROOT / one).is_dir():
                    shutil.copytree(ROOT / one, source / words[-1], symlinks=True)
                else:
                    shutil.copy(ROOT / one, source / words[-1])
        elif name == "RUN":
            command = [re.sub(r"^/opt/", f"{tmp_path}/opt/", word) for word in words]
            variables = os.environ | {"PATH": f"{python.parent}:{os.defpath}"}  # with the host's compiler
            subprocess.run(command, cwd=source, env=variables, check=True)
    shutil.rmtree(source)
    doctor = [tmp_path / "opt/turnstream/bin/turnstream", "doctor", "--only", "build"]
    assert json.loads(subprocess.check_output(doctor))["detail"] == "compiled"
    frozen = subprocess.check_output([tmp_path / "opt/turnstream/bin/pip", "freeze"], text=True).splitlines()
    unpinned = set(frozen) - set((ROOT / "constraints.txt").read_text().splitlines())
    assert [one.split()[0] for one in unpinned] == ["turnstream"]

    deployment = deploy(tmp_path / "opt/turnstream/bin")
    deployment.wait_healthy()
    deployment.send(load_of(deployment.app_id))
    worker = deployment.processes["worker"]
    worker.wait_until(
        lambda: (worker.metric("summaries_total"), worker.metric("mirror_sent_total")) == (2, 1)
    )
    shutil.rmtree(tmp_path / "opt")
