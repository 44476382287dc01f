"""Made-up traces and logs that once gave a wrong figure, with the true ones.

With `or_null`, null or a smaller bound will do, though not one below `bound_at_least`.
"""

import json
from pathlib import Path

import pytest

from tests.support.processes import run_cli

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_report_has_the_true_figures(case):
    text = "".join(json.dumps(line) + "\n" for line in case["lines"])
    run = run_cli({}, "report", "--from", case["from"], *case["args"], "-", input=text)
    assert (run.returncode, run.stderr) == (0, "")
    row = json.loads(run.stdout)
    for name, true in case["expect"].items():
        if not (case["or_null"] and name.startswith("cost")):
            assert row[name] == true, name
            continue
        assert row["cost_nano_usd"] in (None, true)
        assert case.get("bound_at_least", 1) <= row["cost_at_least_nano_usd"] <= true
