"""A real Prometheus with the shipped configuration, aimed at local ports and in a hurry."""

import json
from http.client import HTTPConnection
from urllib.parse import urlencode

import yaml

from tests.integration.ops.files import load
from turnstream.local import Process, free_port, program


class Prometheus(Process):
    """`ports` are the targets, by job. `hold` replaces how long each alert waits before it fires."""

    def __init__(self, folder, ports, hold=None):
        folder.mkdir()
        config, rules = load("prometheus/prometheus.yml"), load("prometheus/alerts.yml")
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        for job in config["scrape_configs"]:
            job.pop("dns_sd_configs", None)
            job["static_configs"] = [{"targets": [f"127.0.0.1:{ports[job['job_name']]}"]}]
        for rule in rules["groups"][0]["rules"]:
            if hold and "for" in rule:
                rule["for"] = hold
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        (folder / "alerts.yml").write_text(yaml.safe_dump(rules))
        self._address = f"127.0.0.1:{free_port()}"
        options = {
            "config.file": folder / "prometheus.yml",
            "storage.tsdb.path": folder / "data",
            "web.listen-address": self._address,
        }
        command = [program("prometheus"), *(f"--{name}={value}" for name, value in options.items())]
        super().__init__("Prometheus", command, log=folder / "prometheus.log")

    def wait_ready(self):
        self.wait_until(lambda: "Server is ready" in self.output())

    def query(self, expression):
        """The values, or an AssertionError for a query that it refuses."""
        return [float(one["value"][1]) for one in self._get("query", query=expression)["result"]]

    def firing(self):
        return {
            (alert["labels"]["alertname"], alert["labels"].get("group"))
            for alert in self._get("alerts")["alerts"]
            if alert["state"] == "firing"
        }

    def _get(self, path, **parameters):
        connection = HTTPConnection(self._address, timeout=10)
        try:
            connection.request("GET", f"/api/v1/{path}?{urlencode(parameters)}")
            answer = json.load(connection.getresponse())
        finally:
            connection.close()
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]
