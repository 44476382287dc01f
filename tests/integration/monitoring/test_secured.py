"""A broker with TLS, SCRAM and an authorizer, set up as docs/reference/operations.md says and no further."""

import json
import re
import shutil
import subprocess
import sys
import uuid
from itertools import product
from pathlib import Path

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from tests.integration.monitoring.tools import doctor, rows
from tests.integration.relay.front import Authority
from tests.integration.relay.scene import call, mirror_variables
from tests.support import books
from tests.support.cluster import Topics, settings_of
from tests.support.events import observation, turn
from tests.support.gateway import Gateway
from tests.support.otlp import chat, counted, span, tool
from tests.support.processes import run_cli
from tests.support.summaries import START
from tests.support.waiting import wait_for
from turnstream.kafka import clients
from turnstream.kafka.topics import ensure, specs
from turnstream.local import Kafka, free_port

DOCS = Path(__file__).parents[3] / "docs"
PAGE = (DOCS / "reference/operations.md").read_text()
USERS = ("worker", "producer", "reader", "monitor", "gateway", "serve", "archive")
RESOURCES = {"Topic": "TOPIC", "Group": "GROUP", "TransactionalId": "TRANSACTIONAL_ID"}
READ_SUMMARIES = """
import sys
from turnstream import read_summaries
print(len(list(read_summaries(group=sys.argv[1], follow=False))))
"""


def password(user):
    return f"s3cret-of-{user}"


def documented_acls(page=PAGE):
    for user, operations, resource, names in re.findall(
        r"^\| (\w+) \| ([\w, ]+) \| (\w+) \| (`.*) \|$", page, re.M
    ):
        if user in USERS:
            yield from product([user], operations.split(", "), [resource], re.findall(r"`(.+?)`", names))


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """Its plaintext listener is the administrator's."""
    folder = tmp_path_factory.mktemp("secured")
    authority, port = Authority(folder, "authority"), free_port()
    certificate, key = authority.issue("localhost")
    (keystore := folder / "keystore.pem").write_text(key.read_text() + certificate.read_text())
    scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    kafka = Kafka(
        folder,
        properties={
            "listeners": f"SECURED://127.0.0.1:{port}",
            "advertised.listeners": f"SECURED://localhost:{port}",
            "listener.security.protocol.map": "SECURED:SASL_SSL",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.secured.scram-sha-512.sasl.jaas.config": scram,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(keystore),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        },
        format_arguments=[
            f"--add-scram=SCRAM-SHA-512=[name={one},password={password(one)}]" for one in USERS
        ],
    ).start()
    yield kafka.address, f"localhost:{port}", authority.pem
    kafka.kill()
    shutil.rmtree(folder / "broker-1/data")


class App:
    def __init__(self, broker):
        plaintext, self._secured, self._authority = broker
        self.id = f"test-{uuid.uuid4().hex[:12]}"
        self.reader_group = f"billing-{self.id}"
        self.as_administrator = {
            "TURNSTREAM_BROKERS": plaintext,
            "TURNSTREAM_APP_ID": self.id,
            "TURNSTREAM_PARTITIONS": "2",
        }
        self.settings = settings_of(self.as_administrator)

    def as_user(self, user):
        documented = dict(re.findall(r"^(TURNSTREAM_KAFKA_\w+)=(.*)$", PAGE, re.M))
        own = {
            "SASL_USERNAME": user,
            "SASL_PASSWORD": password(user),
            "SSL_CA_LOCATION": str(self._authority),
        }
        own = {f"TURNSTREAM_KAFKA_{name}": value for name, value in own.items()}
        assert own.keys() < documented.keys()
        return self.as_administrator | documented | own | {"TURNSTREAM_BROKERS": self._secured}

    def grant(self, acls):
        admin = clients.admin(self.settings)
        bindings = [
            AclBinding(
                RESOURCES[resource],
                name.replace("APP", self.id).replace("READER", self.reader_group).removesuffix("*"),
                "PREFIXED" if name.endswith("*") else "LITERAL",
                f"User:{user}",
                "*",
                operation.replace("Configs", "_Configs").upper(),
                "ALLOW",
            )
            for user, operation, resource, name in acls
        ]
        for answer in admin.create_acls(bindings).values():
            answer.result()
        every = AclBindingFilter(
            ResourceType.ANY,
            None,
            ResourcePatternType.ANY,
            None,
            None,
            AclOperation.ANY,
            AclPermissionType.ANY,
        )
        wait_for(lambda: set(bindings) <= set(admin.describe_acls(every).result()), "the ACLs")


@pytest.fixture
def app(broker):
    return App(broker)


def test_the_documented_acls_are_enough_for_every_role(app, temporal, workers):
    topics = Topics(app.as_administrator)
    app.grant(documented_acls())
    as_worker = app.as_user("worker") | mirror_variables(temporal.address)
    worker = workers(as_worker, log_level="debug", model_event_consumer="model-events-v1")

    lines = [*turn("job"), observation("job", "late"), call(app.id)]
    sent = run_cli(app.as_user("producer"), "send", "-", input="\n".join(map(json.dumps, lines)))
    assert sent.returncode == 0, sent.stderr
    for partition in range(2):
        topics.send(turn("stray"), partition=partition)
    worker.wait_ready()
    counts = {"summaries_total": 2, "forwarded_total": 3, "rejects_total": 1, "mirror_sent_total": 1}
    worker.wait_until(lambda: {name: worker.metric(name) for name in counts} == counts, 30)

    read = [sys.executable, "-c", READ_SUMMARIES, app.reader_group]
    assert subprocess.check_output(read, env=app.as_user("reader"), text=True) == "2\n"
    assert len(rows(run_cli(app.as_user("reader"), "tail"))) == 2
    shown = rows(run_cli(app.as_user("monitor"), "lag"))
    assert {row["group"] for row in shown} == {app.id, f"{app.id}.relay", app.reader_group}
    assert rows(run_cli(app.as_user("monitor"), "explain", "job"))[0]["summary"]["call_count"] == 2
    assert doctor(as_worker, "--only", "kafka") == {}
    worker.wait_until(lambda: worker.metric("consumer_offset") > 0)

    denied = run_cli(app.as_user("producer"), "tail")
    assert (denied.returncode, "authorization failed" in denied.stderr.lower()) == (2, True)
    assert worker.stop() == 0
    assert {json.loads(line)["level"] for line in worker.log().splitlines()} <= {"debug", "info", "warning"}
    assert "going back" not in worker.log()
    assert "s3cret" not in worker.log()
    assert not re.search("authorization|spans|traces", worker.log(), re.I)


@pytest.mark.chaos
def test_the_documented_acls_are_enough_for_the_archive_and_the_store(app, tmp_path):
    Topics(app.as_administrator)
    app.grant(documented_acls())
    books.send(app.settings, "summaries", [books.turn("job", START)])
    folders = {
        "TURNSTREAM_ARCHIVE_URL": str(tmp_path / "archive"),
        "TURNSTREAM_DATA_DIR": str(tmp_path / "data"),
    }
    with books.archiver(tmp_path / "archiver", app.as_user("archive") | folders) as archiver:
        (row,) = books.printed(app.as_user("archive") | folders, "statement", "2026-10", "--close")
        lag = "lag", "--group", app.settings.archive_group
        archiver.wait_until(lambda: run_cli(app.as_user("monitor"), *lag).returncode == 0, 30)
    (total,) = books.printed(app.as_user("serve") | folders, "report")
    assert row["cost_at_least_nano_usd"] == total["cost_nano_usd"] == books.DOLLAR


def test_traces_need_only_their_documented_acls_which_a_running_worker_can_be_given(app, workers, tmp_path):
    topics = Topics(app.as_administrator)
    app.grant(documented_acls())
    worker = workers(app.as_user("worker"), trace_quiet_seconds=1).wait_ready()
    app.grant(documented_acls((DOCS / "reference/traces.md").read_text()))
    with Gateway(tmp_path, app.as_user("gateway")) as gateway:
        gateway.wait_ready().export(
            span(1, 0, counted(1)), span(2, 1, chat(100, 10)), span(3, 1, tool("read"))
        )
    assert [summary["usage"]["input_tokens"] for summary in topics.summaries(1)] == [100]
    assert app.settings.assemble_group in {
        row["group"] for row in rows(run_cli(app.as_user("monitor"), "lag"))
    }
    assert doctor(app.as_user("worker"), "--only", "kafka") == {}
    assert worker.stop() == 0
    assert "authorization" not in worker.log().lower()


def test_a_worker_that_may_not_join_the_group_for_traces_stays_ready(app, workers):
    ensure(Topics(app.as_administrator).admin, app.settings, [app.settings.spans_topic])
    for_traces = documented_acls((DOCS / "reference/traces.md").read_text())
    app.grant([*documented_acls(), *(acl for acl in for_traces if acl[2] != "Group")])
    worker = workers(app.as_user("worker"))
    worker.wait_until(lambda: "authorization" in worker.log().lower())
    worker.wait_ready(30)


def test_where_creation_is_forbidden_the_error_names_each_topic_and_its_settings(app, workers):
    app.grant(documented_acls())
    worker = workers(app.as_user("worker"))
    assert worker.wait(60) == 2
    (line,) = worker.log().splitlines()
    problems = doctor(app.as_user("worker"), code=1)
    for spec in (one for one in specs(app.settings) if one.name in app.settings.topics.values()):
        assert str(spec) in line
        assert str(spec) in problems[spec.name]
    assert "retention.ms=604800000" in line

    app.grant([("worker", "Create", "Topic", "APP.*")])
    worker.start().wait_ready()


def test_the_doctor_names_each_missing_acl(app):
    Topics(app.as_administrator)
    missing = {
        ("worker", "Write", "Topic", "APP.observations"),
        ("worker", "Write", "Topic", "APP.rejects"),
        ("worker", "Write", "Topic", "APP.revisions"),
        ("worker", "Read", "Group", "APP"),
        ("worker", "Write", "TransactionalId", "APP.*"),
    }
    assert missing < set(documented_acls())
    app.grant(set(documented_acls()) - missing)
    problems = doctor(app.as_user("worker"), code=1)
    assert {check: text.partition("grant ")[2].strip() for check, text in problems.items()} == {
        f"{app.id}.observations": "Write on this topic",
        f"{app.id}.rejects": "Write on this topic",
        f"{app.id}.revisions": "Write on this topic",
        f"group {app.id}": "Read on this group",
        "transactions": f"Write on transactional ids prefixed {app.id}.",
    }


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("SASL_PASSWORD", "s3cret-but-wrong", "Authentication failed"),
        ("SASL_JAAS_CONFIG", 'Module required password="s3cret";', "JAAS"),
        ("SSL_KEY_PEM", "s3cret", "ssl.key.pem"),
        ("ENABLE_IDEMPOTENCE", "false", "to keep its guarantee"),
    ],
)
def test_a_bad_setting_gets_one_line_without_a_secret(app, workers, name, value, cause):
    worker = workers(app.as_user("worker") | {f"TURNSTREAM_KAFKA_{name}": value}, log_level="debug")
    assert worker.wait(60) == 2
    (line,) = worker.log().splitlines()
    assert (cause in line, "s3cret" in line) == (True, False), line


@pytest.mark.chaos
def test_a_broker_that_another_authority_signed_is_refused(app, tmp_path):
    other = {"TURNSTREAM_KAFKA_SSL_CA_LOCATION": str(Authority(tmp_path, "other").pem)}
    assert "certificate verify failed" in doctor(app.as_user("worker") | other, code=1)["brokers"]


@pytest.mark.chaos
def test_a_malformed_oauth_setting_is_not_quoted(app):
    oauth = {
        "TURNSTREAM_KAFKA_SASL_MECHANISM": "OAUTHBEARER",
        "TURNSTREAM_KAFKA_ENABLE_SASL_OAUTHBEARER_UNSECURE_JWT": "true",
        "TURNSTREAM_KAFKA_SASL_OAUTHBEARER_CONFIG": "token=s3cret",
    }
    run = run_cli(app.as_user("monitor") | oauth, "lag")
    assert ("sasl.oauthbearer.config" in run.stderr, "s3cret" in run.stderr) == (True, False)


@pytest.mark.chaos
def test_lag_names_the_group_that_it_may_not_describe(app):
    Topics(app.as_administrator)
    app.grant([("monitor", "Read", "Topic", "APP.*")])
    run = run_cli(app.as_user("monitor"), "lag")
    assert (run.returncode, f"group {app.id}" in run.stderr) == (2, True)
    assert "authorization failed" in run.stderr
