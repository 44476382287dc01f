"""One app under test: its topics, its traffic, its workers, and the verdict on them."""

import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from confluent_kafka import KafkaException, TopicPartition, murmur2
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from tests.faults.accounting.checker import Checker, Input, Output, records, values_by_key
from tests.faults.accounting.traffic import Traffic
from tests.support.cluster import Topics
from tests.support.waiting import wait_for
from turnstream.kafka import clients, offsets, topics
from turnstream.kafka.stalls import Watched

STEPS = ("processed", "outputs-sent", "changes-sent", "offsets-sent", "committed", "partly-stored")
# A limit for a loaded machine, never a pause.
PATIENCE = 120

_SHORT_PERIODS = {
    "kafka_session_timeout_ms": 2000,
    "kafka_heartbeat_interval_ms": 200,
    "kafka_transaction_timeout_ms": 4000,
}


class Scene:
    def __init__(self, environment, start_worker, folder, **settings):
        settings = {
            "grace_seconds": 1,
            "live_seconds": 0.2,
            "model_event_consumer": "model-events-v1",
            **settings,
        }
        self.environment = environment | {f"TURNSTREAM_{n.upper()}": str(v) for n, v in settings.items()}
        self.topics = Topics(self.environment)
        self.settings, self.admin = self.topics.settings, self.topics.admin
        self.workers = []
        self.traffic = None
        self.restarts_failed_starts = False
        """As a supervisor would, for a worker that starts while the broker is away."""
        self._start_worker = start_worker
        self._folder = folder
        self._group = Watched(
            "offsets",
            self.settings.observations_topic,
            lambda: clients.consumer(
                self.settings, self.settings.app_id, {"isolation.level": "read_uncommitted"}
            ),
        )

    def close(self):
        if self.traffic:
            self.traffic.stop()
        self._group.close()

    def flow(self, **options):
        self.traffic = Traffic(self.settings, **options)
        return self.traffic

    def worker(self, *arguments, **settings):
        trap = self._folder / f"{self.settings.app_id}-trap-{len(self.workers)}"
        command = sys.executable, Path(__file__).with_name("launcher.py"), trap, *arguments
        worker = self._start_worker(self.environment, command=command, **_SHORT_PERIODS | settings)
        worker.trap, worker.was_garbled = trap, False
        self.workers.append(worker)
        return worker

    def configure(self, topic, config):
        entries = [ConfigEntry(*one, incremental_operation=AlterConfigOpType.SET) for one in config.items()]
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result()
        self.until(lambda: config.items() <= topics.config(self.admin, topic).items(), "the new settings")

    def partitions(self, topic=None):
        return range(topics.find(self.admin, topic or self.settings.observations_topic).partitions)

    def owner(self, job):
        return murmur2(job.encode(), self.settings.partitions)

    def ends(self):
        return offsets.ends(self.admin, self.settings.observations_topic, self.partitions())

    def committed(self):
        asked = [TopicPartition(self.settings.observations_topic, number) for number in self.partitions()]
        return {one.partition: max(one.offset, 0) for one in self._group.client.committed(asked, timeout=5)}

    def lag(self):
        committed = self.committed()
        return sum(end - committed.get(partition, 0) for partition, end in self.ends().items())

    def open_transactions(self):
        """The topics whose readers an open transaction holds up."""

        def is_held_up(topic):
            ends = offsets.ends(self.admin, topic, numbers := self.partitions(topic))
            stable = offsets.stable_ends(self.admin, topic, numbers)  # asked later, so it may have moved on
            return any(stable[number] < end for number, end in ends.items())

        return list(filter(is_held_up, self.settings.topics.values()))

    def until(self, condition, what):
        """Waits through an outage, but not for a worker that has exited by itself."""

        def attempt():
            for worker in self.workers:
                if self.restarts_failed_starts and _found_no_broker(worker):
                    worker.start()
                assert worker.exit_code in (None, 0, -signal.SIGKILL), f"{worker.name}: {worker.exit_code}"
            with suppress(KafkaException, ConnectionError):
                return condition()
            return None

        return wait_for(attempt, what, PATIENCE)

    def catch_up(self):
        """Returns once all that has been sent by now is committed."""
        ends = self.until(lambda: any((ends := self.ends()).values()) and ends, "some input")
        self.until(lambda: all(at >= ends.get(n, 0) for n, at in self.committed().items()), "a catch-up")

    def share_out(self, *workers):
        """Returns once these workers hold all partitions between them, and have restored them."""

        def settled():
            held = [worker.is_ready() and worker.metric("assigned_partitions") for worker in workers]
            return all(held) and sum(held) == len(self.partitions())

        self.until(settled, "the partitions to be shared out")

    def spring(self, worker, step, signum, kind="any"):
        """Returns once the worker has killed or frozen itself at the step."""
        arm(worker, step, signum, kind)
        self.sprung(worker, signum)

    def sprung(self, worker, signum):
        self.until(lambda: not worker.trap.exists(), f"{worker.name} to reach its trap")
        if signum == signal.SIGKILL:
            assert worker.wait(PATIENCE) == -signal.SIGKILL
        else:
            self.until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED, "the freeze")

    def shown(self):
        return any(
            offsets.ends(self.admin, topic := self.settings.open_turns_topic, self.partitions(topic)).values()
        )

    def open_and_closed(self):
        """The turns that readers see as open, and those with a summary. No worker may be running."""
        self.until(lambda: not self.open_transactions(), "the last transaction to end")
        shown = values_by_key(self.settings, self.settings.open_turns_topic)
        closed = values_by_key(self.settings, self.settings.turn_usage_topic)
        return {key for key, values in shown.items() if values[-1]}, set(closed)

    def evidence(self):
        """Ends the input, lets the workers finish, stops them, and reads all that they did."""
        settings = self.settings
        if self.traffic:
            self.traffic.finish()
        self.until(lambda: not self.open_transactions() and self.lag() == 0, "a lag of 0")
        owners = len(self.partitions(settings.changelog_topic))
        source = Input.read(settings, owners)
        self.until(
            lambda: (
                source.arrivals.keys() <= {one.key() for one in records(settings, settings.turn_usage_topic)}
            ),
            "a summary of every turn",
        )
        running = [worker for worker in self.workers if worker.is_running()]
        self.share_out(*running)
        assert sum(worker.metric("open_turns") for worker in running) == 0
        for worker in running:
            os.kill(worker.pid, signal.SIGTERM)
        assert [worker.wait(PATIENCE) for worker in running] == [0] * len(running)
        assert not self.open_transactions()
        assert self.lag() == 0
        assert not [worker.name for worker in self.workers if "Traceback" in worker.log()]
        garbled = [worker.data_dir for worker in running if worker.was_garbled]
        return source, Output.read(settings, owners, [worker.data_dir for worker in running], garbled)

    def check(self, *, sent_apart=0, **allowances):
        """Fails unless every turn was accounted for exactly once. Returns what it counted."""
        checker = Checker(self.settings, *self.evidence(), **allowances)
        assert not checker.flaws, f"{len(checker.flaws)} flaws, such as {checker.flaws[:3]}"
        assert checker.counts["turns"]
        if self.traffic:
            doubled = checker.counts["events"] - self.traffic.delivered - sent_apart
            assert 0 <= doubled <= self.traffic.resent, checker.counts
            assert checker.counts["priced"] > 0
        return checker.counts


def _found_no_broker(worker):
    """It was away from the first, or went during the start and for longer than the start waits."""
    signs = "cannot reach Kafka", "repeating a step of the start"
    return worker.exit_code == 2 and any(sign in worker.output() for sign in signs)


def arm(worker, step, signum, kind="any"):
    draft = worker.trap.with_name("draft")
    draft.write_text(f"{step} {int(signum)} {kind}")
    draft.replace(worker.trap)


def thaw(worker):
    os.kill(worker.pid, signal.SIGCONT)


def lose_folder(worker):
    shutil.rmtree(worker.data_dir)


def garble(worker, pattern):
    """Inverts bytes near the start of the stores' matching files, and returns how many files it hit."""
    paths = [path for path in worker.data_dir.glob(f"*/partition-*/{pattern}") if path.stat().st_size]
    for path in paths:
        content = bytearray(path.read_bytes())
        content[8:40] = bytes(byte ^ 0xFF for byte in content[8:40])
        path.write_bytes(content)
    worker.was_garbled = True
    return len(paths)
