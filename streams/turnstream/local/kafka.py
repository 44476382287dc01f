"""An Apache Kafka cluster in KRaft mode."""

import base64
import json
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from turnstream.errors import TurnstreamError
from turnstream.local.group import Group
from turnstream.local.jvm import jars, java
from turnstream.local.ports import HOST, free_port
from turnstream.local.process import Process

# From 4.3.0 on, a lone broker that restarts can leave a transaction hanging (KAFKA-20734).
VERSION = "4.2.2"
_JARS = (f"org.apache.kafka:kafka_2.13:{VERSION}", "org.slf4j:slf4j-simple:1.7.36")
_JVM_OPTIONS = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",  # or it would go on without the thread that met it
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSS",
)
# Java's optimising compiler costs a broker that is seldom busy more time than it saves.
_QUICK_COMPILER_ONLY = "-XX:TieredStopAtLevel=1"
_DEFAULTS = {
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": "2",
    "transaction.state.log.num.partitions": "2",
    "share.coordinator.state.topic.num.partitions": "1",
    # Groups form, and dead members, transactions and brokers are noticed, without production's patience.
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "6000",
    # The default of 128 MB would take a quarter of the heap.
    "log.cleaner.dedupe.buffer.size": str(32 << 20),
}
# After a crash, a broker checks the last segment of every partition.
_RECOVERY_SECONDS = 900
_EXTENDED = ("listeners", "advertised.listeners", "listener.security.protocol.map")


class Broker(Process):
    """One node. It keeps its ports and data over restarts, and reads `properties` at each start."""

    def __init__(self, folder: Path, node_id: int, format_arguments: Sequence[str]) -> None:
        self._folder = folder / f"broker-{node_id}"
        super().__init__(f"Kafka broker {node_id}", (), log=self._folder / "kafka.log")
        self.node_id = node_id
        self.address = f"{HOST}:{free_port()}"
        self.properties: dict[str, str] = {}
        self.is_under_load = False
        self.jvm_options: Sequence[str] = ()
        self._format_arguments = format_arguments

    def launch(self) -> None:
        if self.is_running():
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        data, config = self._folder / "data", self._folder / "server.properties"
        properties = {"node.id": str(self.node_id), "log.dirs": str(data), **self.properties}
        config.write_text("".join(f"{key}={_escaped(value)}\n" for key, value in properties.items()))
        jvm = [str(java()), *_JVM_OPTIONS, *self.jvm_options, "-cp", str(jars(*_JARS) / "*")]
        if not (data / "meta.properties").exists():
            tool = [*jvm, _QUICK_COMPILER_ONLY, "kafka.tools.StorageTool", "format"]
            arguments = [f"--config={config}", f"--cluster-id={self._cluster_id()}", *self._format_arguments]
            Process(f"Formatting {self.name}", [*tool, *arguments], log=self.log_path).run()
        self.command = [*jvm, *([] if self.is_under_load else [_QUICK_COMPILER_ONLY]), "kafka.Kafka", config]
        super().launch()

    def wait_ready(self) -> None:
        # The log tells whatever the listeners' security; the port opens before the broker serves.
        self.wait_until(lambda: "Kafka Server started" in self.output(), _RECOVERY_SECONDS)

    def _cluster_id(self) -> str:
        """Kept beside the nodes, so that one that lost its disk joins the same cluster."""
        path = self._folder.parent / "cluster-id"
        if not path.exists():
            path.write_bytes(base64.urlsafe_b64encode(uuid.uuid4().bytes).rstrip(b"="))
        return path.read_text()


class Kafka(Group):
    """A cluster with its data in `folder`.

    `properties` override each broker's, except that `listeners`, `advertised.listeners` and
    `listener.security.protocol.map` add to the built-in plaintext listeners: PLAINTEXT for clients,
    INTERNAL and CONTROLLER. `format_arguments` go to `StorageTool format`, as `--add-scram` does.

    `port` is the first broker's, and is otherwise any free one.

    With `advertised_port`, clients are sent to that port, where a proxy to `address` should listen.
    The broker's traffic to itself does not pass through it.

    With `is_under_load`, the brokers start more slowly and then run at full speed.
    """

    def __init__(
        self,
        folder: Path,
        *,
        brokers: int = 1,
        properties: Mapping[str, str] | None = None,
        format_arguments: Sequence[str] = (),
        port: int | None = None,
        advertised_port: int | None = None,
        is_under_load: bool = False,
    ) -> None:
        if brokers < 1:
            raise TurnstreamError(f"A Kafka cluster needs at least one broker, not {brokers}.")
        if brokers > 1 and advertised_port:
            raise TurnstreamError("An advertised port can stand for only one broker; use brokers=1.")
        self.nodes = [Broker(folder.absolute(), n, format_arguments) for n in range(1, brokers + 1)]
        super().__init__(self.nodes)
        if port:
            self.nodes[0].address = f"{HOST}:{port}"
        # Two voters would survive no more failures than one.
        voters = {node.node_id: f"{HOST}:{free_port()}" for node in self.nodes[: 3 if brokers >= 3 else 1]}
        for node in self.nodes:
            node.is_under_load = is_under_load
            advertised = f"{HOST}:{advertised_port}" if advertised_port else node.address
            node.properties = _DEFAULTS | _replication(brokers) | _network(node, advertised, voters)
            for key, value in (properties or {}).items():
                node.properties[key] = f"{node.properties[key]},{value}" if key in _EXTENDED else value

    @property
    def address(self) -> str:
        return ",".join(node.address for node in self.nodes)

    @property
    def pid(self) -> int:
        """The first broker's process id."""
        return self.nodes[0].pid

    def stop(self) -> None:
        # The last voter would wait in vain for a quorum to approve its shutdown. The logs are on disk.
        if len(self.nodes) >= 3:
            self.kill()
        super().stop()


def _replication(brokers: int) -> dict[str, str]:
    replicas, in_sync = str(min(3, brokers)), "2" if brokers >= 3 else "1"
    return {
        "default.replication.factor": replicas,
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": in_sync,
        "share.coordinator.state.topic.replication.factor": replicas,
        "share.coordinator.state.topic.min.isr": in_sync,
    }


def _network(node: Broker, advertised: str, voters: Mapping[int, str]) -> dict[str, str]:
    internal = f"INTERNAL://{HOST}:{free_port()}"
    controller = f",CONTROLLER://{voters[node.node_id]}" if node.node_id in voters else ""
    return {
        "process.roles": "broker,controller" if controller else "broker",
        "controller.quorum.voters": ",".join(f"{node_id}@{address}" for node_id, address in voters.items()),
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "INTERNAL",
        "listeners": f"PLAINTEXT://{node.address},{internal}{controller}",
        "advertised.listeners": f"PLAINTEXT://{advertised},{internal}{controller}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
    }


def _escaped(value: str) -> str:
    """Java reads a properties file as Latin-1, with JSON's escapes."""
    return json.dumps(value)[1:-1]
