"""Replies whose cost was once wrong, rebuilt from public bug reports. `expect` has the true figures."""

import json
from pathlib import Path

import pytest

from tests.support.processes import run_cli

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_the_report_has_the_true_cost(case):
    replies = "\n".join(map(json.dumps, case["lines"]))
    row = json.loads(run_cli({}, "report", "--from", case["from"], *case["args"], "-", input=replies).stdout)
    if case["id"] == "azure-deepseek":  # nothing shows that the deployment is a global one
        assert row["cost_nano_usd"] is None
        row["cost_nano_usd"] = row["cost_at_least_nano_usd"]
    assert case["expect"].items() <= row.items()
