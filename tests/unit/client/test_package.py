import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import turnstream
from turnstream import Emitter, TurnstreamError


def test_every_export_loads():
    assert all(getattr(turnstream, name).__name__ in name for name in turnstream.__all__)
    assert set(turnstream.__all__) <= set(dir(turnstream))
    assert not hasattr(turnstream, "Emiter")


def test_importing_the_emitter_loads_nothing_heavy():
    code = "import sys; from turnstream import Emitter; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "turnstream.client.emitter" in loaded
    heavy = {"faust", "temporalio", "rocksdict", "pyarrow", "confluent_kafka", "pydantic", "opentelemetry"}
    assert not loaded & heavy


@pytest.mark.parametrize(
    ("options", "message"),
    [({"max_queued": 0}, "max_queued"), ({"ack_seconds": 0}, "ack_seconds"), ({"borkers": "x"}, "BORKERS")],
)
def test_a_bad_setting_is_refused_before_any_turn(options, message):
    with pytest.raises(TurnstreamError, match=message):
        Emitter(**options)


def test_both_packages_and_the_manifests_have_one_version():
    root = Path(__file__).parents[3]
    whole, client = (
        tomllib.loads((root / folder / "pyproject.toml").read_text())["project"] for folder in (".", "client")
    )
    assert whole["version"] == client["version"]
    assert f"newTag: {whole['version']}" in (root / "ops/kubernetes/kustomization.yaml").read_text()
    assert f"## {whole['version']}" in (root / "CHANGELOG.md").read_text()
