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


def load(name):
    return yaml.safe_load((OPS / name).read_text())


def alerts():
    return {rule["alert"]: rule for rule in load("prometheus/alerts.yml")["groups"][0]["rules"]}


def compose(folder):
    """The services. It needs no engine, and is pointed at none."""
    command = [program("docker-compose"), "--file", ROOT / "docker-compose.yml", "config", "--format", "json"]
    nowhere = {"DOCKER_HOST": f"unix://{folder}/no-engine", "DOCKER_CONFIG": str(folder)}
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | nowhere)
    assert (run.returncode, run.stderr) == (0, "")
    return json.loads(run.stdout)["services"]


def dockerfile():
    """Each instruction, with its words."""
    lines = (OPS / "Dockerfile").read_text().splitlines()
    return [(words[0], words[1:]) for line in lines if (words := shlex.split(line, comments=True))]
