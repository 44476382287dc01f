"""The TypeScript client's own tests, and the client with a real gateway and broker."""

import json
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from tests.support.recorded import Recorded, totals
from tests.support.stand_in import StandIn
from tests.unit.alerts.test_webhook import alert
from tools.npm import CLIENT, built, node
from turnstream.kafka import clients, topics

PROGRAMS = Path(__file__).parent / "programs"
# The exit code and the turn's status.
ENDINGS = {
    "return": (0, "completed"),
    "exit": (3, "completed"),
    "exit-in-turn": (3, "cancelled"),
    "throw": (1, "completed"),
    "sigterm": (-signal.SIGTERM, "completed"),
    "own-handler": (4, "completed"),
}


def test_its_own_tests_pass():
    built()
    done = subprocess.run([node(), "--test", *CLIENT.glob("test/*.test.mjs")], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def check_endings(service, runtime, name):
    with StandIn() as provider:
        for ending, (code, _) in ENDINGS.items():
            command = (runtime, PROGRAMS / "ending.cjs", built(), ending)
            done = service.run(*command, check=False, PROVIDER_URL=provider.url, JOB=f"{name}-{ending}")
            assert (ending, done.returncode) == (ending, code), done.stderr
    summaries = service.summaries()
    for ending, (_, status) in ENDINGS.items():
        summary = summaries[job := f"{name}-{ending}"]
        assert (totals(summary), summary.status) == (provider.truth(job), status)


def test_a_turn_is_delivered_however_the_process_ends(service):
    check_endings(service, node(), "ends")


@pytest.mark.parametrize("fault", ["token", "lost answer"])
def test_a_refused_token_is_named_and_a_resend_counts_once(service, fault):
    if fault == "lost answer":
        service.proxy.cut(lambda sent: b"/v1/replies" in sent, reply=True)
    with StandIn() as provider:
        done = service.run(
            *(node(), PROGRAMS / "ending.cjs", built(), "return"),
            PROVIDER_URL=provider.url,
            JOB=fault[:4],
            TURNSTREAM_GATEWAY_TOKEN="wrong" if fault == "token" else "t0ken",
        )
    if fault == "token":
        assert "refuses the token, with 401" in done.stderr
    else:
        assert [one.runtime_job_id for one in service.events()].count("lost") == 3
        assert totals(service.summaries()["lost"]) == provider.truth()


def test_pythons_carrier_opens_a_child_and_each_kind_of_budget_stops_a_turn(service):
    with Recorded() as emitter, emitter.turn(session_id="py", labels={"customer": "café"}) as parent:
        carrier = parent.carrier()
    standing = replace(alert(), expires_at=datetime.now(UTC) + timedelta(hours=1))
    alerts = [
        replace(standing, id="a", value="café"),
        replace(standing, id="b", label=None, value=None, session_id="long"),
        replace(standing, id="c", value="bolt", runtime_job_id="runaway"),
        replace(standing, id="d", value="bolt", threshold=80),
    ]
    settings = service.topics.settings
    topics.ensure(service.topics.admin, settings, [settings.alerts_topic])
    records = [(one.id.encode(), msgspec.json.encode(one)) for one in alerts]
    clients.deliver(clients.producer(settings), settings.alerts_topic, records)
    bolt = {"sessionId": "s", "labels": {"customer": "bolt"}}
    turns = {"child": {"parent": carrier}, "chat": {"sessionId": "long"}, "runaway": bolt, "within": bolt}
    with StandIn() as provider:
        done = service.run(
            node(), PROGRAMS / "budgets.cjs", built(), json.dumps(turns), PROVIDER_URL=provider.url
        )
    assert done.stderr.splitlines() == [f"{job} LimitExceeded" for job in ("child", "chat", "runaway")]
    summaries = service.summaries()
    assert (totals(summaries["within"]), len(provider.requests)) == (provider.truth(), 1)
    assert (summaries["child"].parent_job_id, summaries["child"].status) == (parent.runtime_job_id, "failed")
    with Recorded() as emitter, emitter.turn(parent=json.loads(done.stdout.splitlines()[0])) as grandchild:
        assert grandchild.carrier() == carrier | {"turnstream-parent-job-id": grandchild.runtime_job_id}
    assert emitter.summary(grandchild).parent_job_id == "child"
