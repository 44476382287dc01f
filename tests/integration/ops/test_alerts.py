import re
import subprocess

import pytest

from tests.integration.ops.files import OPS, ROOT, alerts, load
from tests.integration.ops.promtool import promtool


@pytest.mark.timeout(1200)  # without apt, the first run builds promtool
@pytest.mark.parametrize("words", ["check config prometheus.yml", "test rules alerts.test.yml"])
def test_promtool_passes(words):
    run = subprocess.run([promtool(), *words.split()], cwd=OPS / "prometheus", capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_every_alert_is_seen_to_fire_in_a_rule_test():
    cases = [case for test in load("prometheus/alerts.test.yml")["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == alerts().keys()


def test_every_alert_has_a_runbook_entry_with_its_severity():
    entries = re.findall(
        r"^## (\w+)\n\n(\w+)\.", (ROOT / "docs/reference/runbook.md").read_text(), re.MULTILINE
    )
    assert dict(entries) == {name: rule["labels"]["severity"].title() for name, rule in alerts().items()}
    for name, rule in alerts().items():
        assert rule["annotations"]["runbook"] == f"docs/reference/runbook.md#{name.lower()}"
