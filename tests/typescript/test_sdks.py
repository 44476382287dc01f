"""The packed client, installed outside the checkout, with real SDKs on each runtime: `make typescript`."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.support.recorded import at_least, totals
from tests.support.stand_in import Reply, StandIn
from tools.npm import install_packed, npm
from turnstream.local.programs import conda_program

pytestmark = pytest.mark.typescript

SDKS = Path(__file__).parent / "sdks"
RUNTIMES = {
    "node-20": lambda _: conda_program("node", "nodejs=20"),
    "node-newest": lambda _: conda_program("node", "nodejs"),
    "bun-conda": lambda _: conda_program("bun", "bun"),
    "bun-newest": lambda project: min(project.glob("node_modules/@oven/*/bin/bun")),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(SDKS, folder, dirs_exist_ok=True)
    install_packed(folder, SDKS / "package.json")
    npm("install", "--ignore-scripts", "bun@1.5.0", folder=folder)
    return folder


def by_scenario():
    attempts = Counter()

    def decide(request):
        attempts[request.tag] += 1
        scenario = request.tag.rpartition(".")[2]
        if attempts[request.tag] == 1 and scenario in ("retry", "failed-first"):
            return Reply(status=429 if scenario == "retry" else 500, headers={"retry-after": "1"})
        if scenario == "abort":
            return Reply(chunks=20, stall_after=10)
        return Reply(gzip=scenario in ("gzip", "stream-tools"), cached_tokens=0)

    return decide


@pytest.mark.parametrize("order", ["late", "early"])
@pytest.mark.parametrize("main", ["main.mjs", "main.cjs"])
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_total_is_exact_or_null(service, project, runtime, main, order):
    run = f"{runtime}-{main[-3:]}-{order}"
    with StandIn(by_scenario()) as provider:
        done = service.run(RUNTIMES[runtime](project), main, run, order, cwd=project, PROVIDER_URL=provider.url)
    printed = json.loads(done.stdout.splitlines()[-1])
    summaries = {id: one for id, one in service.summaries().items() if id.startswith(run)}
    assert (printed["isFlushed"], len(summaries), printed["turns"]) == (True, 54, 54)
    wrong = {}
    for id, summary in summaries.items():
        truth, scenario, error = provider.truth(id), id.rpartition(".")[2], printed["errors"].get(id)
        if scenario in ("abort", "failed-first"):
            bound = at_least(summary)
            is_right = summary.usage.input_tokens is None or summary.usage.output_tokens is None
            is_right &= summary.call_count == truth[0] and bound[0] <= truth[1] and bound[1] <= truth[2]
        elif scenario == "limit":
            is_right = (totals(summary), truth[0], error) == (truth, 1, "LimitExceeded")
            is_right &= summary.status == "failed"
        else:
            is_right = (totals(summary), summary.status, error) == (truth, "completed", None)
            is_right &= truth[0] == (3 if "tools" in scenario else 1)
        if not is_right:
            wrong[id] = (totals(summary), truth, summary.status, error)
    assert not wrong, json.dumps(wrong, indent=1) + done.stderr[-2000:]
