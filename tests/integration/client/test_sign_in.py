"""A broker that wants a password, or a token as Amazon MSK does."""

import os
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from tests.integration.client.app import USAGE, App, totals
from tests.support.processes import run_cli
from tests.support.waiting import wait_for
from turnstream import Emitter, RecordingError, read_summaries
from turnstream.errors import TurnstreamError
from turnstream.kafka import msk
from turnstream.local import Kafka, free_port
from turnstream.local import kafka as local_kafka
from turnstream.local.jvm import jars, java

pytestmark = pytest.mark.chaos

SECURITY = "org.apache.kafka.common.security"
PASSWORD = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "sasl.username": "agent"}
IAM = {
    "TURNSTREAM_KAFKA_SASL_MECHANISM": "AWS_MSK_IAM",
    "TURNSTREAM_KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT",
}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """Its open address, and the one that wants a sign-in."""
    folder, port = tmp_path_factory.mktemp("sign-in"), free_port()
    (libraries := folder / "libraries").mkdir()
    for jar in jars(*local_kafka._JARS).glob("*.jar"):
        (libraries / jar.name).symlink_to(jar)
    source, classes = Path(__file__).with_name("IamTokenCheck.java"), folder / "classes"
    subprocess.run([java().with_name("javac"), "-cp", libraries / "*", "-d", classes, source], check=True)
    shutil.move(shutil.make_archive(folder / "check", "zip", classes), libraries / "check.jar")
    oauth = "listener.name.secured.oauthbearer"
    properties = {
        "listeners": f"SECURED://127.0.0.1:{port}",
        "advertised.listeners": f"SECURED://127.0.0.1:{port}",
        "listener.security.protocol.map": "SECURED:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        "listener.name.secured.plain.sasl.jaas.config": (
            f'{SECURITY}.plain.PlainLoginModule required user_agent="s3cret";'
        ),
        f"{oauth}.sasl.jaas.config": f"{SECURITY}.oauthbearer.OAuthBearerLoginModule required;",
        f"{oauth}.sasl.server.callback.handler.class": "IamTokenCheck",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local_kafka, "jars", lambda *_: libraries)
        kafka = Kafka(folder, properties=properties).start()
    yield kafka.address, f"127.0.0.1:{port}"
    kafka.kill()
    shutil.rmtree(folder / "broker-1/data")


@pytest.fixture
def secured(broker):
    app = App({"TURNSTREAM_BROKERS": broker[0], "TURNSTREAM_APP_ID": f"test-{uuid.uuid4().hex[:12]}"})
    app.arguments["brokers"] = app.environment["TURNSTREAM_BROKERS"] = broker[1]
    return app


@pytest.fixture
def iam(monkeypatch, tmp_path):
    """Made-up credentials, and no other place for AWS's library to look."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    variables = IAM | {
        "AWS_ACCESS_KEY_ID": "AKIDMADEUP",
        "AWS_SECRET_ACCESS_KEY": "made-up",
        "AWS_REGION": "eu-west-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        **dict.fromkeys(
            ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), str(tmp_path / "none")
        ),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    msk._signer.cache_clear()
    return variables


def test_a_wrong_password_is_named_and_not_repeated(secured, caplog):
    emitter = secured.emitter(
        strict=True, ack_seconds=1, kafka=PASSWORD | {"sasl.password": "s3cret-but-wrong"}
    )
    wait_for(lambda: "cannot sign in to Kafka" in caplog.text, "the warning")
    with pytest.raises(RecordingError, match="Invalid username or password"):
        emitter.turn(session_id="s").end()
    emitter.close(0)
    assert "dropped 1 record, including the end of 1 turn" in caplog.messages[-1]
    assert "Invalid username or password" in caplog.messages[-1]
    assert "s3cret" not in caplog.text


def test_with_iam_a_turn_goes_from_an_agent_through_a_worker_to_a_reader(secured, iam, workers):
    workers(secured.environment | iam).wait_ready()
    with secured.emitter() as emitter, emitter.turn(session_id="s") as turn:
        turn.observe(USAGE)
    with read_summaries("billing", **secured.arguments) as reader:
        assert totals(next(reader)) == (1, 100, 10)


def test_tokens_are_renewed_and_a_gap_in_the_credentials_passes(secured, iam, monkeypatch):
    signer, issued = msk._signer("eu-west-1"), []

    def short_lived(region, generate=signer._generate):
        issued.append(region)
        if len(issued) == 3:
            raise OSError("no credentials just now")
        return generate(region)[0], 1000 * (time.time() + 2)

    monkeypatch.setattr(signer, "_generate", short_lived)
    monkeypatch.setattr(msk, "_REUSED_SECONDS", 0)
    monkeypatch.setattr(msk, "_RETRY_SECONDS", 2)
    with secured.emitter(strict=True, ack_seconds=60) as emitter:
        wait_for(lambda: len(issued) > 4, "new tokens")
        emitter.turn(session_id="s").end()
    assert emitter.delivered == 1


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"AWS_ACCESS_KEY_ID": "AKIDOTHER"}, "SASL authentication error"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "cannot get AWS credentials"),
        ({"AWS_REGION": ""}, "set AWS_REGION"),
    ],
)
def test_what_iam_lacks_is_named(secured, iam, changed, cause):
    run = run_cli(secured.environment | iam | changed, "tail")
    assert (run.returncode, cause in run.stderr) == (2, True), run.stderr


def test_an_emitter_without_credentials_waits_for_them(secured, iam, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with secured.emitter(strict=True, ack_seconds=1) as emitter:
        wait_for(lambda: "AWS" in emitter._sender.courier.trouble, "the first attempt")
        with pytest.raises(RecordingError, match="cannot get AWS credentials"):
            emitter.turn(session_id="s").end()
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", iam["AWS_ACCESS_KEY_ID"])
        assert emitter.flush(60)
    assert (emitter.delivered, emitter.drops) == (1, {})


def test_without_the_extra_the_error_names_it(iam, monkeypatch):
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer.MSKAuthTokenProvider", None)
    with pytest.raises(TurnstreamError, match=r"turnstream-client\[msk\]"):
        Emitter(brokers=f"127.0.0.1:{free_port()}")


@pytest.mark.parametrize(("given", "used"), [("", "turnstream"), ("our-own", "our-own")])
def test_a_web_identity_keeps_one_session_name(iam, monkeypatch, tmp_path, given, used):
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_ROLE_SESSION_NAME", given)
    msk.with_iam({"sasl.mechanism": msk.MECHANISM}, "127.0.0.1:9098", signing=False)
    assert os.environ["AWS_ROLE_SESSION_NAME"] == used
