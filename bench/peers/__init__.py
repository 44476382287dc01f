"""The other engines, each installed once into an environment of its own in the user's cache folder."""

import hashlib
import os
import sys
from pathlib import Path

from turnstream.local import Process, jars, java
from turnstream.local.cache import installed

_HERE = Path(__file__).parent
_JARS = (
    "org.apache.kafka:kafka-streams:4.4.0",
    "org.apache.avro:avro:1.12.2",
    "com.fasterxml.jackson.module:jackson-module-blackbird:2.21.7",
    "org.slf4j:slf4j-simple:1.7.36",
)
_QUIX = ("quixstreams==3.28.*", "fastavro")
_FAUST = ("faust-streaming[orjson,uvloop]==0.15.3", "rocksdict", "fastavro", "aiokafka[lz4]<0.15")
_THROUGHPUT = (
    "commit.interval.ms=1000",
    f"statestore.cache.max.bytes={256 << 20}",
    "producer.compression.type=lz4",
    f"producer.batch.size={128 << 10}",
)


def kafka_streams(threads=None):
    """Tuned for throughput on that many stream threads; without any, on its defaults but for exactly-once."""
    source, libraries = _HERE / "KafkaStreamsPeer.java", jars(*_JARS) / "*"

    def build(folder):
        _run(folder, java().with_name("javac"), "-cp", libraries, "-d", folder, source)

    classes = _environment("kafka-streams", source.read_text(), build)
    jvm = [
        java(),
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        f"{classes}{os.pathsep}{libraries}",
    ]
    if threads is None:
        return [*jvm, source.stem]
    return [*jvm, "-XX:+UseParallelGC", source.stem, *_THROUGHPUT, f"num.stream.threads={threads}"]


def quix():
    return [_python("quix", _QUIX), _HERE / "quix_peer.py"]


def faust():
    return [_python("faust", _FAUST), _HERE / "faust_peer.py", "worker"]


def _python(name, requirements):
    def build(folder):
        _run(folder, sys.executable, "-m", "venv", folder)
        _run(folder, folder / "bin" / "python", "-m", "pip", "install", *requirements)

    return _environment(name, f"{sys.version} {requirements}", build) / "bin" / "python"


def _environment(name, contents, build):
    digest = hashlib.sha256(contents.encode()).hexdigest()[:12]
    return installed(f"bench/peers/{name}-{digest}", name, build)


def _run(folder, *command):
    Process(f"Installing {folder.name}", command, log=folder / "install.log").run()
