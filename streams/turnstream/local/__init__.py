"""Real Kafka, Temporal and Redis on loopback, without Docker or root. Knows nothing of turns."""

from turnstream.local.jvm import jars, java
from turnstream.local.kafka import Broker, Kafka
from turnstream.local.ports import free_port
from turnstream.local.process import Process
from turnstream.local.programs import program
from turnstream.local.redis import Redis
from turnstream.local.stack import Stack
from turnstream.local.temporal import Temporal

__all__ = [
    "Broker",
    "Kafka",
    "Process",
    "Redis",
    "Stack",
    "Temporal",
    "free_port",
    "jars",
    "java",
    "program",
]
