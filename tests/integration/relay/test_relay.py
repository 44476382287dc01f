"""The relay as a real worker, between real Kafka and real Temporal."""

import asyncio
import json
import socket
import uuid
from base64 import b64encode

from confluent_kafka import TopicPartition
from google.protobuf.json_format import MessageToDict

from tests.integration.relay.front import Front
from tests.integration.relay.scene import call, traces
from tests.support.processes import run_cli
from tests.support.waiting import wait_for
from turnstream.kafka import clients
from turnstream.relay.connection import connect
from turnstream.runtime.at_least_once import BATCH_RECORDS, WINDOW_RECORDS

CONTENT = "private-content"


def relay(workers, scene, **settings):
    return workers(scene.environment, "--only", "relay", relay_rate=5000, **settings).wait_ready()


def test_a_record_full_of_content_discloses_only_the_five_fields(scene, workers, front):
    extras = {"arguments": {"path": CONTENT}, "result": CONTENT, "labels": {"customer": CONTENT}, CONTENT: 1}
    producer = clients.producer(scene.settings)
    producer.produce(scene.topic, json.dumps(call("trace") | extras), CONTENT, headers={CONTENT: CONTENT})
    producer.flush()
    scene.write([(CONTENT, call("trace") | extras | {"outcome": CONTENT})])
    scene.close_a_turn("job", labels={"customer": CONTENT}, trace_id="trace")
    worker = workers(scene.environment, temporal_host=front.address, log_level="debug").wait_ready()
    scene.wait_drained()
    wait_for(scene.summaries, "the turn's summary")

    [signal] = front.signals
    request, name = signal.request, scene.settings.temporal_task_queue

    def as_json(value):
        data = json.dumps(value, separators=(",", ":")).encode()
        return {"metadata": {"encoding": b64encode(b"json/plain").decode()}, "data": b64encode(data).decode()}

    assert MessageToDict(request) == {
        "namespace": "default",
        "workflowId": f"{name}-trace",
        "workflowType": {"name": "ToolTrajectory"},
        "taskQueue": {"name": name},
        "input": {"payloads": [as_json({"format": 1, "idle_seconds": 600.0})]},
        "identity": "turnstream",
        "requestId": str(uuid.UUID(request.request_id)),
        "signalName": "tool-call",
        "signalInput": {"payloads": [as_json(call("trace"))]},
        "header": {"fields": {"turnstream-call-id": as_json(request.request_id)}},
    }
    assert set(signal.metadata) <= {"client-name", "client-version", "temporal-namespace", "user-agent"}
    assert set(front.methods) == {"GetSystemInfo", "SignalWithStartWorkflowExecution"}

    async def history():
        return await (await connect(scene.settings)).get_workflow_handle(request.workflow_id).fetch_history()

    stored = b"".join(event.SerializeToString() for event in asyncio.run(history()).events).decode("latin-1")
    assert '"tool":"read"' in stored
    [reject] = scene.rejects()
    for seen in (stored, str(signal.metadata), str(reject), worker.log(), worker.get("/metrics")[1]):
        assert CONTENT not in seen
    assert f"@{socket.gethostname()}" not in stored


def test_bad_and_refused_records_are_rejected_and_the_rest_goes_on(scene, workers, front):
    front.fail("INVALID_ARGUMENT", when=lambda request: request.workflow_id.endswith("-unwanted"))
    records = [call("trace"), b"{", None, call("trace") | {"tool": 7}, call("unwanted"), call("trace")]
    scene.write([(None, record) for record in records], partition=0)
    worker = relay(workers, scene, temporal_host=front.address)
    scene.wait_drained()

    assert scene.trajectories(["trace", "unwanted"]) == {"trace": [0, 0], "unwanted": []}
    rejects = scene.rejects()
    assert [(one["offset"], one["reason"], one["detail"].split(":")[0]) for one in rejects] == [
        (1, "invalid", "record"),
        (2, "invalid", "record"),
        (3, "invalid", "tool"),
        (4, "refused", "trace_id"),
    ]
    assert all(one["topic"] == scene.topic and one["timestamp"] and one["event"] is None for one in rejects)
    wait_for(lambda: worker.metric("mirror_sent_total") == 2, "the sent calls to be counted")
    assert worker.metric("mirror_drops_total", reason="invalid") == 3
    assert worker.metric("mirror_drops_total", reason="refused") == 1
    assert worker.metric("rejects_total") == 4
    assert worker.stop() == 0
    assert "Traceback" not in worker.log()


def test_a_stuck_trace_holds_up_neither_the_others_nor_more_than_a_window(scene, workers, front):
    front.fail("RESOURCE_EXHAUSTED", when=lambda request: request.workflow_id.endswith("-stuck"))
    scene.make_calls(["stuck"], 2, partition=0)
    scene.make_calls(["behind"], 5, partition=0)
    scene.write([(None, b"{")] * 3 * WINDOW_RECORDS, partition=0)
    scene.make_calls(["beyond"], 1, partition=0)
    worker = relay(workers, scene, temporal_host=front.address)
    wait_for(lambda: worker.metric("mirror_retries_total", reason="resource_exhausted") > 3, "retries")
    scene.make_calls(["elsewhere"], 5, partition=1)
    wait_for(lambda: scene.committed() == 5, "the other partition's calls")
    assert scene.trajectories() == scene.expected | {"stuck": [], "beyond": []}

    front.heal()
    scene.wait_drained()
    assert scene.trajectories() == scene.expected
    assert len(scene.rejects()) == 3 * WINDOW_RECORDS


def test_an_outage_is_held_in_kafka_and_what_expires_is_counted(scene, workers, front):
    front.fail("UNAUTHENTICATED")
    scene.make_calls(traces(100), 40, partition=0)
    worker = relay(workers, scene, temporal_host=front.address)
    wait_for(lambda: worker.metric("mirror_retries_total", reason="unauthenticated") > 200, "retries")
    assert WINDOW_RECORDS <= worker.metric("mirror_pending") < WINDOW_RECORDS + BATCH_RECORDS
    assert (scene.committed(), worker.metric("mirror_drops_total")) == (0, 0)
    assert "check the namespace and the credentials" in worker.log()

    for deletion in scene.admin.delete_records([TopicPartition(scene.topic, 0, 3900)]).values():
        deletion.result()
    wait_for(lambda: worker.metric("mirror_drops_total", reason="expired"), "the expiry to be counted")
    front.heal()
    scene.wait_drained()
    assert scene.trajectories() == {trace_id: [39] for trace_id in traces(100)}
    assert worker.metric("mirror_drops_total") == 3900


def test_each_agent_runs_by_itself(scene, workers):
    scene.make_calls(["trace"], 1)
    scene.close_a_turn("first")
    accounting = workers(scene.environment, "--only", "accounting")
    wait_for(scene.summaries, "the first summary")
    assert accounting.stop() == 0
    assert scene.trajectories() == {"trace": []}

    scene.close_a_turn("second")
    worker = relay(workers, scene)
    scene.wait_drained()
    assert scene.trajectories() == {"trace": [0]}
    assert scene.summaries() == 1
    assert worker.metric("assigned_partitions") == len(scene.partitions)


def test_the_boot_names_what_the_mirror_lacks(environment, tmp_path):
    environment |= {"TURNSTREAM_DATA_DIR": str(tmp_path)}
    partly = run_cli(environment | {"TURNSTREAM_TEMPORAL_HOST": "127.0.0.1:1"}, "worker")
    assert partly.returncode == 2
    assert "TURNSTREAM_TEMPORAL_NAMESPACE and TURNSTREAM_TEMPORAL_TASK_QUEUE" in partly.stderr
    off = run_cli(environment, "worker", "--only", "relay")
    assert off.returncode == 2
    assert "TURNSTREAM_TEMPORAL_HOST" in off.stderr


def test_a_busy_trace_does_not_take_every_turn_at_the_rate_bound(scene, workers, front):
    scene.make_calls(["busy"], 500, partition=0)
    worker = workers(scene.environment, "--only", "relay", relay_rate=4, temporal_host=front.address)
    wait_for(scene.committed, "the busy trace's first calls")
    scene.make_calls(["quiet"], 3, partition=1)

    def places():
        return [
            place for place, one in enumerate(front.signals) if one.request.workflow_id.endswith("-quiet")
        ]

    wait_for(lambda: len(places()) >= 3, "the quiet trace's calls", 20)
    assert places()[2] - places()[0] <= 4
    assert worker.metric("mirror_pending") > 300


def test_a_key_that_is_wrong_from_the_start_is_not_counted_as_an_outage(scene, workers, temporal):
    with Front(temporal.address, api_key="right-key") as front:
        wrong = {"temporal_api_key": "secret-guess", "temporal_tls": False}
        worker = relay(workers, scene, temporal_host=front.address, **wrong)
        scene.make_calls(["trace"], 1)
        wait_for(lambda: worker.metric("mirror_retries_total") > 1, "retries")
        assert worker.metric("mirror_retries_total", reason="unauthenticated") > 1
    assert "check the namespace and the credentials" in worker.log()
    assert "secret-guess" not in worker.log()
