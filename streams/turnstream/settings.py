"""Every setting, read from `TURNSTREAM_*` variables and checked once."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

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

KafkaName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]+$", max_length=249)]
Seconds = Annotated[float, Field(gt=0, le=100 * 365 * 86400)]
Port = Annotated[int, Field(ge=1, le=65535)]

_TOPIC_SUFFIXES = {
    "observations_topic": "observations",
    "tool_calls_topic": "tool-calls",
    "turn_usage_topic": "turn-usage",
    "job_events_topic": "job-events",
    "rejects_topic": "rejects",
    "schemas_topic": "schemas",
    "changelog_topic": "turns-changelog",
}
# These exist only once the gateway has been sent traces.
_TRACE_TOPIC_SUFFIXES = {"spans_topic": "spans", "traces_changelog_topic": "traces-changelog"}
_SUFFIXES = _TOPIC_SUFFIXES | _TRACE_TOPIC_SUFFIXES


def _topic(field: str) -> Any:
    # A bad app id is missing here, and has its own error.
    return Field(default_factory=lambda earlier: f"{earlier.get('app_id')}.{_SUFFIXES[field]}")


def _kafka_property(variable: str) -> str:
    return variable.removeprefix(_KAFKA_PREFIX).lower().replace("_", ".").replace("log.level", "log_level")


class KafkaSettings(BaseModel):
    """What it takes to reach the cluster. Each subclass reads and checks only its own variables."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, protected_namespaces=())

    brokers: str = "localhost:9092"
    kafka: dict[str, str] = Field(default_factory=dict, repr=False)
    app_id: Annotated[KafkaName, Field(max_length=200)] = "turnstream"

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """The environment under `overrides`. An empty variable counts as unset.

        Raises `TurnstreamError`, which never repeats a value.
        """
        given: dict[str, Any] = {}
        kafka: dict[str, Any] = {}
        for variable, value in os.environ.items():
            if not (value and variable.upper().startswith(PREFIX)) or _SERVICE_LINK.match(
                f"{variable}={value}"
            ):
                continue
            name = variable[len(PREFIX) :].lower()
            if name == "kafka":
                raise TurnstreamError(f"{variable}: set {_KAFKA_PREFIX}<PROPERTY> or {PREFIX}BROKERS instead")
            if variable.startswith(_KAFKA_PREFIX):
                kafka[_kafka_property(variable)] = value
            elif name in cls.model_fields:
                given[name] = value
            else:
                continue
            if value != value.encode(errors="replace").decode():
                raise TurnstreamError(f"{variable}: expected UTF-8")
        kafka |= overrides.pop("kafka", None) or {}
        unused = Settings.model_fields.keys() - cls.model_fields.keys()
        given |= {name: value for name, value in overrides.items() if name not in unused}
        try:
            return cls(kafka={name: str(value) for name, value in kafka.items()}, **given)
        except ValidationError as error:
            first = error.errors()[0]
            problem = first["msg"].removeprefix("Value error, ")
            where = f"{PREFIX}{str(first['loc'][0]).upper()}: " if first["loc"] else ""
            raise TurnstreamError(where + problem) from None

    @field_validator("brokers")
    @classmethod
    def _without_credentials(cls, brokers: str) -> str:
        if "@" in brokers:  # errors quote the address
            raise ValueError(f"expected host:port; credentials go in {_KAFKA_PREFIX}SASL_*")
        return brokers

    @model_validator(mode="after")
    def _keep_the_guarantee(self) -> Self:
        for name in self.kafka:
            if name.removeprefix("topic.") in RESERVED_KAFKA_PROPERTIES:
                variable = _KAFKA_PREFIX + name.upper().replace(".", "_")
                raise ValueError(f"{variable}: Turnstream sets {name} itself to keep its guarantee; unset it")
        named: dict[str, str] = {}
        for field in filter(type(self).model_fields.__contains__, _SUFFIXES):
            other = named.setdefault(getattr(self, field), field)
            if other != field:
                raise ValueError(f"{PREFIX}{field.upper()} and {PREFIX}{other.upper()} name the same topic")
        return self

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
    def own_groups(self) -> tuple[str, ...]:
        """The consumer groups that Turnstream's own processes use."""
        return self.app_id, self.relay_group, self.assemble_group, self.store_group


class EmitterSettings(KafkaSettings):
    """What it takes to report turns."""

    observations_topic: KafkaName = _topic("observations_topic")
    tool_calls_topic: KafkaName = _topic("tool_calls_topic")


class ReaderSettings(KafkaSettings):
    """What it takes to read summaries."""

    schema_registry_url: SecretStr | None = None
    turn_usage_topic: KafkaName = _topic("turn_usage_topic")
    schemas_topic: KafkaName = _topic("schemas_topic")


class Settings(EmitterSettings, ReaderSettings):
    """All of them, for the servers and the commands. Build one with `Settings.load()`."""

    partitions: int = Field(8, ge=1, le=10_000)
    job_events_topic: KafkaName = _topic("job_events_topic")
    rejects_topic: KafkaName = _topic("rejects_topic")
    changelog_topic: KafkaName = _topic("changelog_topic")
    spans_topic: KafkaName = _topic("spans_topic")
    traces_changelog_topic: KafkaName = _topic("traces_changelog_topic")

    data_dir: Path = Path("turnstream-data")
    web_host: str = "127.0.0.1"
    web_port: Port = 6066
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    grace_seconds: Seconds = 60
    idle_seconds: Seconds = 86400
    closed_retention_seconds: Seconds = 30 * 86400
    model_event_consumer: Literal["model-events-v1"] | None = None
    legacy_events: bool = False
    prices_file: Path | None = None

    serve_port: Port = 6068
    serve_token: SecretStr | None = None
    budgets_file: Path | None = None

    gateway_port: Port = 4318
    gateway_token: SecretStr | None = None
    trace_quiet_seconds: Seconds = 30
    trace_labels: tuple[str, ...] = ()

    temporal_host: str | None = None
    temporal_namespace: str | None = None
    temporal_task_queue: str | None = None
    temporal_workflow_type: str = "ToolTrajectory"
    temporal_workflow_prefix: str = "trajectory"
    temporal_api_key: SecretStr | None = None
    temporal_tls: bool | None = None
    temporal_tls_ca: Path | None = None
    temporal_tls_cert: Path | None = None
    temporal_tls_key: Path | None = None
    temporal_tls_server_name: str | None = None
    temporal_timeout_seconds: Seconds = 5
    trajectory_idle_seconds: Seconds = 600
    redis_url: SecretStr | None = None
    relay_rate: float = Field(100, gt=0, le=1_000_000)

    @field_validator("log_level", mode="before")
    @classmethod
    def _in_any_case(cls, level: object) -> object:
        return level.lower() if isinstance(level, str) else level

    @field_validator("trace_labels", mode="before")
    @classmethod
    def _between_commas(cls, names: object) -> object:
        return names.replace(",", " ").split() if isinstance(names, str) else names

    @model_validator(mode="after")
    def _mirror_wholly_or_not(self) -> Self:
        needed = ("temporal_host", "temporal_namespace", "temporal_task_queue")
        missing = [PREFIX + field.upper() for field in needed if not getattr(self, field)]
        if 0 < len(missing) < len(needed):
            raise ValueError(f"the Temporal mirror is partly set up; also set {' and '.join(missing)}")
        return self

    @property
    def topics(self) -> dict[str, str]:
        """The name of each topic that every deployment has, by its default suffix."""
        return {suffix: getattr(self, field) for field, suffix in _TOPIC_SUFFIXES.items()}

    @property
    def trace_topics(self) -> dict[str, str]:
        """The same for the topics that only traces need."""
        return {suffix: getattr(self, field) for field, suffix in _TRACE_TOPIC_SUFFIXES.items()}

    @property
    def mirrors(self) -> bool:
        return self.temporal_host is not None

    @property
    def projection(self) -> Projection:
        if self.legacy_events:
            return "legacy"
        return "whole" if self.model_event_consumer else "off"
