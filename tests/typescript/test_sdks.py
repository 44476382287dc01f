"""The packed client, installed outside the checkout, with real SDKs on each runtime: `make typescript`."""

import json
import re
import shutil
import subprocess
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.recorded import at_least, totals
from tests.support.stand_in import SECRET, Reply, StandIn
from tests.support.waiting import wait_for
from tests.typescript.test_client import check_endings
from tools.npm import CLIENT, built, install_packed
from turnstream.local import Process, free_port
from turnstream.local.programs import conda_program
from turnstream.model.events import OutcomeEvent

pytestmark = pytest.mark.typescript

SDKS = Path(__file__).parent / "sdks"
RUNTIMES = {
    "node-20": lambda _: conda_program("node", "nodejs=20"),
    "node-newest": lambda _: conda_program("node", "nodejs"),
    "bun-1.3": lambda _: conda_program("bun", "bun=1.3"),
    "bun-newest": lambda project: min(project.glob("node_modules/@oven/*/bin/bun")),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(SDKS, folder, dirs_exist_ok=True)
    install_packed(folder, SDKS / "package.json")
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
        done = service.run(
            RUNTIMES[runtime](project), main, run, order, cwd=project, PROVIDER_URL=provider.url
        )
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


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_its_own_tests_and_its_endings_on_each_runtime(service, project, runtime):
    program = RUNTIMES[runtime](project)
    built()
    test = ("test", "--timeout", "60000") if "bun" in runtime else ("--test",)
    # An older Bun's HTTP server, which they use, shows neither hang-ups nor back-pressure.
    for file in CLIENT.glob("test/*.test.mjs") if runtime != "bun-1.3" else ():
        done = subprocess.run([program, *test, file], capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    check_endings(service, program, runtime)


def examples(page):
    return re.findall(r"```ts\n(.*?)```", (CLIENT.parents[1] / "docs" / page).read_text(), re.DOTALL)


def test_the_examples_in_the_docs_have_the_right_types_and_run(service, project):
    names = ("agent.mts", "reference.mts")
    files = dict(
        zip(
            names,
            (examples("tutorial-typescript.md")[0], examples("reference/typescript.md")[0]),
            strict=True,
        )
    )
    for name, text in files.items():
        (project / name).write_text(text)
    (project / "required.cts").write_text(
        'import { Emitter } from "turnstream-client";\nnew Emitter().flush();'
    )
    options = ("--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node")
    service.run(CLIENT / "node_modules/.bin/tsc", *options, *names, "required.cts", cwd=project)
    before = service.summaries()
    with StandIn() as provider:
        for name in names:
            service.run(RUNTIMES["node-newest"](project), name, cwd=project, **openai_at(provider))
    new = [one for id, one in service.summaries().items() if id not in before]
    assert (len(new), [totals(one) for one in new if one.call_count]) == (3, [provider.truth()])
    assert {one.labels["customer"] for one in new} == {"acme"}


def openai_at(provider):
    return {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "none"}


def test_the_tutorials_route_streams_in_next_js(service, project, tmp_path):
    _, *texts = examples("tutorial-typescript.md")
    for name, text in zip(("lib/turnstream.ts", "app/api/chat/route.ts"), texts, strict=True):
        (project / "site" / name).parent.mkdir(parents=True)
        (project / "site" / name).write_text(text)
    config = {"turbopack": {"root": str(project)}, "typescript": {"ignoreBuildErrors": True}}
    (project / "site/next.config.mjs").write_text(f"export default {json.dumps(config)};")
    next = (RUNTIMES["node-newest"](project), project / "node_modules/next/dist/bin/next")
    service.run(*next, "build", project / "site", cwd=project)
    port, before = free_port(), service.summaries()
    with StandIn() as provider:
        provider.script(*[Reply(chunks=20, stall_after=10)] * 2)
        command = [*map(str, next), "start", str(project / "site"), "-H", "127.0.0.1", "-p", str(port)]
        environment = service.environment | openai_at(provider)
        with Process("Next.js", command, log=tmp_path / "next.log", environment=environment) as server:
            server.wait_until(lambda: "Ready" in server.output())
            for session in ("read", "closed"):
                with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as browser:
                    browser.request("POST", "/api/chat", json.dumps({"sessionId": session, "prompt": SECRET}))
                    with browser.getresponse() as answer:
                        assert answer.read(len(SECRET)) == SECRET.encode()  # while the provider is stalled
                        if session == "read":
                            provider.release()
                            assert answer.read().count(b"word") == 19

            def ended():
                outcomes = {one.runtime_job_id for one in service.events() if isinstance(one, OutcomeEvent)}
                return len(outcomes - set(before)) == 2

            wait_for(ended, "both turns")
    turns = {one.session_id: one for id, one in service.summaries().items() if id not in before}
    assert totals(turns["read"]) == (1, provider.served[0].input_tokens, provider.served[0].output_tokens)
    assert (turns["closed"].status, turns["closed"].usage.input_tokens) == ("cancelled", None)
