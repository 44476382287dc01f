"""`tail`, `report`, `explain` and the page read the same lines."""

import json
import re

import msgspec

from tests.support.cluster import Topics
from tests.support.events import outcome, priced
from tests.support.processes import run_cli
from tests.support.serve import Serve
from tests.support.waiting import wait_for
from turnstream.cli import views
from turnstream.model.summary import TurnUsage

CACHED = {"input_includes_cache": False, "input_tokens": 10, "output_tokens": 5}
CACHED |= {"cache_read_input_tokens": 90_000, "cache_write_input_tokens": 0}
# Each turn's calls, input, output and cost.
SHOWN = {
    "cached": ["1", "90,010", "5", "$0.0271"],
    "unpriced": ["2", "200", "20", "≥ $0.00045"],
    "short": ["1", "≥ 100", "≥ 10", "≥ $0.00045"],
}


def test_they_show_the_same_figures_for_a_turn(environment, workers, tmp_path):
    app = Topics(environment)
    workers(environment, grace_seconds=0.5)
    app.send([priced("cached", "a", usage=CACHED), outcome("cached", 1)])
    app.send([priced("unpriced", "a"), priced("unpriced", "b", model="new"), outcome("unpriced", 2)])
    app.send([priced("short", "a"), outcome("short", 2)])
    app.summaries(3)
    tailed = [
        msgspec.convert(json.loads(line)["usage"], TurnUsage)
        for line in run_cli(environment, "tail").stdout.splitlines()
    ]
    with Serve(tmp_path, environment) as serve:
        wait_for(
            lambda: serve.json("/api/usage").get("freshness", {}).get("is_old") is False, "a current store"
        )
        environment = environment | {"TURNSTREAM_DATA_DIR": str(serve.data_dir)}
        for summary in tailed:
            job = summary.runtime_job_id
            cells = [
                views.SUMMARY[name](views.as_json(summary)) for name in ("calls", "input", "output", "cost")
            ]
            assert [
                f"{one:,}" if isinstance(one, int) else one.replace("? ≥", "≥ ") for one in cells
            ] == SHOWN[job]
            explained = json.loads(run_cli(environment, "explain", job).stdout)["figures"]
            reported = json.loads(run_cli(environment, "report", "--where", f"job:{job}").stdout)
            assert explained.items() <= reported.items()
            assert explained.items() <= serve.json(f"/api/turns/{job}").items()
            assert explained["input_tokens_at_least"] == int(re.sub(r"\D", "", SHOWN[job][1]))
            page = serve.request(f"/turns/{job}")[2].decode()
            assert all(figure in page for figure in SHOWN[job])
    assert len(tailed) == len(SHOWN)
