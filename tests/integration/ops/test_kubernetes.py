import subprocess

import kubernetes_validate
import pytest
import yaml

from tests.integration.ops.files import OPS, dockerfile
from tests.support.cluster import settings_of
from turnstream.local import program


@pytest.fixture(scope="module")
def objects():
    built = subprocess.check_output([program("kustomize"), "build", OPS / "kubernetes"], text=True)
    return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(built)}


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_every_object_fits_the_strict_schema(objects, version):
    assert len(objects) == 13
    for one in objects.values():
        kubernetes_validate.validate(one, version, strict=True)
    budget = objects["PodDisruptionBudget", "turnstream-worker"]
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(budget | {"spec": {"maxUnavailible": 1}}, version, strict=True)


def test_the_objects_agree_with_each_other_the_image_and_the_settings(objects):
    (config_name,) = {name for kind, name in objects if kind == "ConfigMap"} - {"turnstream-budgets"}
    image = dict(words[0].split("=", 1) for name, words in dockerfile() if name == "ENV")
    del image["PATH"]
    settings = settings_of(image | objects["ConfigMap", config_name]["data"])
    pod = objects["StatefulSet", "turnstream-worker"]["spec"]["template"]
    (worker,) = pod["spec"]["containers"]
    scaler = objects["HorizontalPodAutoscaler", "turnstream-worker"]["spec"]

    assert worker["envFrom"][0]["configMapRef"]["name"] == config_name
    assert worker["ports"][0]["containerPort"] == settings.web_port
    assert {"name": "data", "mountPath": str(settings.data_dir)} in worker["volumeMounts"]
    assert dict(dockerfile())["USER"] == [f"10001:{pod['spec']['securityContext']['fsGroup']}"]
    probes = [worker[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")]
    assert probes == ["/healthz", "/healthz", "/readyz"]
    budget = objects["PodDisruptionBudget", "turnstream-worker"]["spec"]
    assert budget["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert objects["Service", "turnstream-worker"]["spec"]["selector"] == pod["metadata"]["labels"]
    (archive,) = objects["Deployment", "turnstream-archive"]["spec"]["template"]["spec"]["containers"]
    assert archive["ports"][0]["containerPort"] == settings.archive_port
    assert scaler["maxReplicas"] == settings.partitions
    assert scaler["metrics"][0]["external"]["metric"]["selector"]["matchLabels"] == {"group": settings.app_id}
