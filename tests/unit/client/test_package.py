import subprocess
import sys
import tomllib
from pathlib import Path

import grimp
import pytest
from hatchling.builders.wheel import WheelBuilder

import turnstream
from turnstream import Emitter, TurnstreamError

ROOT = Path(__file__).parents[3]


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
    whole, client = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"] for folder in (".", "client")
    )
    assert whole["version"] == client["version"]
    assert f"newTag: {whole['version']}" in (ROOT / "ops/kubernetes/kustomization.yaml").read_text()
    assert f"## {whole['version']}" in (ROOT / "CHANGELOG.md").read_text()


def test_the_client_package_holds_every_module_that_it_imports():
    files = (Path(one.distribution_path) for one in WheelBuilder(ROOT / "client").recurse_included_files())
    modules = {
        ".".join(one.with_suffix("").parts).removesuffix(".__init__") for one in files if one.suffix == ".py"
    }
    imports = grimp.build_graph("turnstream", exclude_type_checking_imports=True, cache_dir=None)
    assert "turnstream.client.emitter" in modules
    assert {other for one in modules for other in imports.find_modules_directly_imported_by(one)} <= modules
