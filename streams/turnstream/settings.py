"""Every setting, read from `TURNSTREAM_*` variables and checked once."""

import os
import re
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from turnstream.errors import TurnstreamError
from turnstream.model.summary import Projection

PREFIX = "TURNSTREAM_"
_KAFKA_PREFIX = f"{PREFIX}KAFKA_"

# Kubernetes sets these in every pod for each Service, such as one named turnstream-gateway.
_SERVICE_LINK = re.compile(
    r"\w+_(SERVICE_HOST=|SERVICE_PORT[_=]|PORT_\d+_(TCP|UDP|SCTP)|PORT=(tcp|udp|sctp)://)"
)

# With librdkafka's aliases. Exactly-once delivery, or a turn's one owner, rests on each of them.
RESERVED_KAFKA_PROPERTIES = frozenset(
    {
        "acks",
        "allow.auto.create.topics",
        "auto.commit.enable",
        "auto.offset.reset",
        "bootstrap.servers",
        "default.topic.config",
        "delivery.report.only.error",
        "enable.auto.commit",
        "enable.auto.offset.store",
        "enable.idempotence",
        "enable.partition.eof",
        "group.id",
        "group.instance.id",
        "group.protocol",
        "group.protocol.type",
        "group.remote.assignor",
        "isolation.level",
        "max.in.flight",
        "max.in.flight.requests.per.connection",
        "message.send.max.retries",
        "metadata.broker.list",
        "partition.assignment.strategy",
        "partitioner",
        "request.required.acks",
        "retries",
        "transactional.id",
    }
)

_NAME_PATTERN = r"^[A-Za-z0-9._-]+$(?!\n)"
KafkaName = Annotated[str, Meta(pattern=_NAME_PATTERN, max_length=249)]
Seconds = Annotated[float, Meta(gt=0, le=100 * 365 * 86400)]
Port = Annotated[int, Meta(ge=1, le=65535)]

_YES_OR_NO = dict.fromkeys(("yes", "y", "on", "t"), "true") | dict.fromkeys(("no", "n", "off", "f"), "false")

# A topic that is not named gets the app id and its suffix.
_TOPIC_SUFFIXES = {
    "observations_topic": "observations",
    "tool_calls_topic": "tool-calls",
    "turn_usage_topic": "turn-usage",
    "revisions_topic": "revisions",
    "open_turns_topic": "open-turns",
    "job_events_topic": "job-events",
    "rejects_topic": "rejects",
    "schemas_topic": "schemas",
    "changelog_topic": "turns-changelog",
}
# These exist only once the gateway has been sent traces.
_TRACE_TOPIC_SUFFIXES = {"spans_topic": "spans", "traces_changelog_topic": "traces-changelog"}
_SUFFIXES = _TOPIC_SUFFIXES | _TRACE_TOPIC_SUFFIXES | {"alerts_topic": "alerts"}  # `serve` makes that one


class Secret:
    """Text that does not show when it is printed or logged."""

    def __init__(self, text: str) -> None:
        self._text = text

    def get_secret_value(self) -> str:
        return self._text


def _variable(name: str) -> str:
    return PREFIX + name.upper()


def _kafka_property(variable: str) -> str:
    return variable.removeprefix(_KAFKA_PREFIX).lower().replace("_", ".").replace("log.level", "log_level")


def _read_environment(names: Container[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The named settings, and the Kafka properties."""
    settings, kafka = {}, {}
    for variable, value in os.environ.items():
        if not (value and variable.upper().startswith(PREFIX)) or _SERVICE_LINK.match(f"{variable}={value}"):
            continue
        name = variable[len(PREFIX) :].lower()
        if name == "kafka":
            raise TurnstreamError(f"{variable}: set {_KAFKA_PREFIX}<PROPERTY> or {PREFIX}BROKERS instead")
        if variable.startswith(_KAFKA_PREFIX):
            kafka[_kafka_property(variable)] = value
        elif name in names:
            settings[name] = value
        else:
            continue
        if value != value.encode(errors="replace").decode():
            raise TurnstreamError(f"{variable}: expected UTF-8")
    return settings, kafka


def _check_url(name: str, url: str) -> None:
    with suppress(ValueError):  # a port that is no number
        parts = urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and " " not in url and "@" not in parts.netloc
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    raise TurnstreamError(f"{_variable(name)}: expected an http:// or https:// address, without a password")


def _converted(name: str, value: Any, kind: Any) -> Any:
    if hasattr(value, "get_secret_value"):  # a caller may pass ours or pydantic's
        value = value.get_secret_value()
    choices = [
        choice for one in (kind, *get_args(kind)) if get_origin(one) is Literal for choice in get_args(one)
    ]
    if isinstance(value, str):
        if choices or bool in (kind, *get_args(kind)):
            value = _YES_OR_NO.get(value.lower(), value.lower())
        elif get_origin(kind) is tuple:
            value = value.replace(",", " ").split()
    try:
        return msgspec.convert(value, kind, strict=False, dec_hook=lambda wanted, text: wanted(text))
    except msgspec.ValidationError as error:
        # For a choice, msgspec would repeat the value.
        problem = (
            f"expected {' or '.join(choices)}" if choices else str(error).replace("Expected", "expected")
        )
        raise TurnstreamError(f"{_variable(name)}: {problem}") from None


@dataclass(frozen=True, kw_only=True)
class KafkaSettings:
    """What it takes to reach the cluster. Each subclass reads and checks only its own variables."""

    brokers: str = "localhost:9092"
    kafka: dict[str, str] = field(default_factory=dict, repr=False)
    app_id: Annotated[str, Meta(pattern=_NAME_PATTERN, max_length=200)] = "turnstream"

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """The environment under `overrides`. An empty variable counts as unset.

        Raises `TurnstreamError`, which never repeats a value.
        """
        for name in overrides.keys() - {one.name for one in fields(Settings)}:
            raise TurnstreamError(f"{_variable(name)}: there is no such setting")
        kinds = {one.name: one.type for one in fields(cls)}
        given, kafka = _read_environment(kinds)
        kafka |= overrides.pop("kafka", None) or {}
        given |= {name: value for name, value in overrides.items() if name in kinds}
        values = {name: _converted(name, value, kinds[name]) for name, value in given.items()}
        return cls(kafka={name: str(value) for name, value in kafka.items()}, **values)

    def __post_init__(self) -> None:
        if "@" in self.brokers:  # errors quote the address
            raise TurnstreamError(
                f"{PREFIX}BROKERS: expected host:port; credentials go in {_KAFKA_PREFIX}SASL_*"
            )
        for name in self.kafka:
            if name.removeprefix("topic.") in RESERVED_KAFKA_PROPERTIES:
                variable = _KAFKA_PREFIX + name.upper().replace(".", "_")
                raise TurnstreamError(
                    f"{variable}: Turnstream sets {name} itself to keep its guarantee; unset it"
                )
        named: dict[str, str] = {}
        for name in filter(vars(self).__contains__, _SUFFIXES):
            topic = vars(self)[name] = getattr(self, name) or f"{self.app_id}.{_SUFFIXES[name]}"
            if (other := named.setdefault(topic, name)) != name:
                raise TurnstreamError(f"{_variable(name)} and {_variable(other)} name the same topic")

    @property
    def relay_group(self) -> str:
        return f"{self.app_id}.relay"

    @property
    def assemble_group(self) -> str:
        return f"{self.app_id}.assemble"

    @property
    def store_group(self) -> str:
        return f"{self.app_id}.store"

    @property
    def archive_group(self) -> str:
        return f"{self.app_id}.archive"

    @property
    def own_groups(self) -> tuple[str, ...]:
        """The consumer groups that Turnstream's own processes use."""
        return self.app_id, self.relay_group, self.assemble_group, self.store_group, self.archive_group


@dataclass(frozen=True, kw_only=True)
class EmitterSettings(KafkaSettings):
    """What it takes to report turns."""

    observations_topic: KafkaName = ""
    tool_calls_topic: KafkaName = ""
    alerts_topic: KafkaName = ""
    url: str | None = None
    gateway_token: Secret | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.url is not None:
            _check_url("url", self.url)
        token = self.gateway_token.get_secret_value().strip() if self.url and self.gateway_token else ""
        if not (token.isascii() and token.isprintable()):
            raise TurnstreamError(f"{PREFIX}GATEWAY_TOKEN: expected printable ASCII, on one line")


@dataclass(frozen=True, kw_only=True)
class ReaderSettings(KafkaSettings):
    """What it takes to read summaries."""

    schema_registry_url: Secret | None = None
    turn_usage_topic: KafkaName = ""
    revisions_topic: KafkaName = ""
    schemas_topic: KafkaName = ""


@dataclass(frozen=True, kw_only=True)
class Settings(EmitterSettings, ReaderSettings):
    """All of them, for the servers and the commands. Build one with `Settings.load()`."""

    partitions: Annotated[int, Meta(ge=1, le=10_000)] = 8
    open_turns_topic: KafkaName = ""
    job_events_topic: KafkaName = ""
    rejects_topic: KafkaName = ""
    changelog_topic: KafkaName = ""
    spans_topic: KafkaName = ""
    traces_changelog_topic: KafkaName = ""

    data_dir: Path = Path("turnstream-data")
    web_host: str = "127.0.0.1"
    web_port: Port = 6066
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    build: Literal["compiled", "pure"] = "compiled"  # `compiled.py` reads it, before any setting is loaded

    grace_seconds: Seconds = 60
    idle_seconds: Seconds = 86400
    live_seconds: Annotated[float, Meta(ge=0, le=86400)] = 5
    closed_retention_seconds: Seconds = 30 * 86400
    model_event_consumer: Literal["model-events-v1"] | None = None
    legacy_events: bool = False
    prices_file: Path | None = None

    serve_port: Port = 6068
    serve_token: Secret | None = None
    allowed_hosts: tuple[str, ...] = ()
    budgets_file: Path | None = None
    webhook_url: Secret | None = None
    webhook_secret: Secret | None = None

    archive_url: str | None = None
    archive_port: Port = 6069

    gateway_port: Port = 4318
    trace_quiet_seconds: Seconds = 30
    trace_labels: tuple[str, ...] = ()

    temporal_host: str | None = None
    temporal_namespace: str | None = None
    temporal_task_queue: str | None = None
    temporal_workflow_type: str = "ToolTrajectory"
    temporal_workflow_prefix: str = "trajectory"
    temporal_api_key: Secret | None = None
    temporal_tls: bool | None = None
    temporal_tls_ca: Path | None = None
    temporal_tls_cert: Path | None = None
    temporal_tls_key: Path | None = None
    temporal_tls_server_name: str | None = None
    temporal_timeout_seconds: Seconds = 5
    trajectory_idle_seconds: Seconds = 600
    redis_url: Secret | None = None
    relay_rate: Annotated[float, Meta(gt=0, le=1_000_000)] = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.webhook_url:
            _check_url("webhook_url", self.webhook_url.get_secret_value())
        needed = ("temporal_host", "temporal_namespace", "temporal_task_queue")
        missing = [_variable(name) for name in needed if not getattr(self, name)]
        if 0 < len(missing) < len(needed):
            raise TurnstreamError(f"the Temporal mirror is partly set up; also set {' and '.join(missing)}")

    @property
    def topics(self) -> dict[str, str]:
        """The name of each topic that every deployment has, by its default suffix."""
        return {suffix: getattr(self, name) for name, suffix in _TOPIC_SUFFIXES.items()}

    @property
    def trace_topics(self) -> dict[str, str]:
        """The same for the topics that only traces need."""
        return {suffix: getattr(self, name) for name, suffix in _TRACE_TOPIC_SUFFIXES.items()}

    @property
    def mirrors(self) -> bool:
        return self.temporal_host is not None

    @property
    def projection(self) -> Projection:
        if self.legacy_events:
            return "legacy"
        return "whole" if self.model_event_consumer else "off"
