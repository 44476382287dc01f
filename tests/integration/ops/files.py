"""The deployment files, as the tools that use them read them."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import yaml

from turnstream.local import program

ROOT = Path(__file__).parents[3]
OPS = ROOT / "ops"
SECRETS = {
    name: f"made-up-{name.lower()}"
    for name in ("TURNSTREAM_SERVE_TOKEN", "TURNSTREAM_GATEWAY_TOKEN", "GRAFANA_PASSWORD")
}


def load(name):
    return yaml.safe_load((OPS / name).read_text())


def alerts():
    return {rule["alert"]: rule for rule in load("prometheus/alerts.yml")["groups"][0]["rules"]}


def run_compose(folder, secrets):
    """It needs no engine, and is pointed at none."""
    command = [program("docker-compose"), "--file", ROOT / "docker-compose.yml", "--env-file", os.devnull]
    variables = {name: value for name, value in os.environ.items() if name not in SECRETS} | secrets
    variables |= {"DOCKER_HOST": f"unix://{folder}/no-engine", "DOCKER_CONFIG": str(folder)}
    return subprocess.run(
        [*command, "config", "--format", "json"], capture_output=True, text=True, env=variables
    )


def compose(folder):
    """The services."""
    run = run_compose(folder, SECRETS)
    assert (run.returncode, run.stderr) == (0, "")
    return json.loads(run.stdout)["services"]


def dockerfile():
    """Each instruction, with its words."""
    lines = (OPS / "Dockerfile").read_text().splitlines()
    return [(words[0], words[1:]) for line in lines if (words := shlex.split(line, comments=True))]
