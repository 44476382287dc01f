"""What every benchmark shares: its options, its broker, and apps that leave nothing behind."""

import argparse
import os
import shutil
import signal
import sys
import sysconfig
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import NewTopic

from bench.report import Report
from tests.support.cluster import settings_of
from tests.support.processes import Worker
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, offsets, topics
from turnstream.local import Kafka, Process
from turnstream.monitoring.groups import GroupOffsets
from turnstream.settings import PREFIX

_PATIENCE_SECONDS = 60
_PROFILE_FORMATS = {".svg": "flamegraph", ".json": "speedscope"}


def local_kafka(folder, **options):
    # Compaction would take a core from whichever run came next.
    return Kafka(
        folder / "kafka",
        properties={"log.cleaner.min.compaction.lag.ms": "3600000"},
        is_under_load=True,
        **options,
    )


def main(method, measure, cases, **sizes):
    """Calls `measure(bench)`. Exits 1 unless its report is met, and 2 if a run fails or is wrong."""
    options = _parser(method, cases, sizes).parse_args()
    for name in [name for name in os.environ if name.startswith(PREFIX)]:
        del os.environ[name]  # figures are for the default settings
    report, folder = Report(method), Path(tempfile.mkdtemp(prefix="turnstream-bench-"))
    try:
        with ExitStack() as owned:
            measure(Bench(options, report, folder, owned))
    except TurnstreamError as error:
        report.show()
        print(f"bench: {error}. Logs are kept in {folder}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        shutil.rmtree(folder)
        sys.exit(130)
    shutil.rmtree(folder)
    report.show()
    if options.json:
        report.save(options.json, {name: getattr(options, name) for name in sizes})
    sys.exit(0 if report.is_met else 1)


def _parser(method, cases, sizes):
    parser = argparse.ArgumentParser(description=method, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    for name, default in sizes.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=type(default), default=default, help=str(default)
        )
    parser.add_argument("--brokers", help="use this broker, such as that of `python -m bench.broker`")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument(
        "--profile",
        type=Path,
        metavar="FILE",
        help="record Turnstream's last run with py-spy: .svg, .json (speedscope), or else folded stacks",
    )
    return parser


class Bench:
    def __init__(self, options, report, folder, owned):
        self.options = options
        self.report = report
        self.folder = folder
        self._owned = owned

    @cached_property
    def brokers(self):
        return self.options.brokers or self._owned.enter_context(local_kafka(self.folder)).address

    @cached_property
    def admin(self):
        return clients.admin(settings_of({"brokers": self.brokers}))

    def create_topic(self, name, partitions):
        self.admin.create_topics([NewTopic(name, partitions)])[name].result()
        self.end_of(name)

    def end_of(self, topic):
        """The sum of its partitions' end offsets."""

        def ask():
            return offsets.ends(self.admin, topic, range(topics.require(self.admin, topic).partitions))

        return sum(_answer(ask).values())

    @contextmanager
    def app(self, output_partitions=None, **settings):
        """A new group with its own topics and folder, all deleted afterwards."""
        app = App(self, output_partitions, settings)
        try:
            yield app
        finally:
            app.group.close()
            own = [name for name in self.admin.list_topics(timeout=30).topics if name.startswith(app.id)]
            for deletion in self.admin.delete_topics(own).values():
                deletion.result()
        shutil.rmtree(app.folder, ignore_errors=True)

    @contextmanager
    def profiled(self, process):
        """Records the process meanwhile, if a profile was asked for."""
        if not (path := self.options.profile):
            yield
            return
        command = [
            *(Path(sysconfig.get_path("scripts"), "py-spy"), "record", "--nonblocking"),
            *(f"--pid={process.pid}", f"--output={path}"),
            f"--format={_PROFILE_FORMATS.get(path.suffix, 'raw')}",
        ]
        with Process("py-spy", command, log=self.folder / "py-spy.log") as spy:
            spy.wait_until(lambda: "Sampling" in spy.output())
            yield
            if spy.is_running():
                os.kill(spy.pid, signal.SIGINT)  # on which it writes its file
            spy.wait(60)


class App:
    def __init__(self, bench, output_partitions, settings):
        self.id = f"bench-{uuid.uuid4().hex[:12]}"
        self.admin = bench.admin
        self.end_of = bench.end_of
        self.folder = bench.folder / self.id
        named = {"brokers": bench.brokers, "app_id": self.id, **settings}
        self.environment = {PREFIX + name.upper(): str(value) for name, value in named.items()}
        self.settings = settings_of(self.environment)
        if output_partitions:
            bench.create_topic(self.settings.turn_usage_topic, output_partitions)
        topics.ensure(self.admin, self.settings, self.settings.topics.values())
        # No run should have to wait for a new partition's leader, or a new broker's coordinator.
        for topic in self.settings.topics.values():
            bench.end_of(topic)
        self._inputs = range(topics.require(self.admin, self.settings.observations_topic).partitions)
        self.group = GroupOffsets(self.settings, self.id)
        self.committed()

    def committed(self):
        """The group's offset in each partition that has one."""
        topic = self.settings.observations_topic
        return _answer(lambda: self.group.committed({topic: self._inputs})).get(topic, {})

    @contextmanager
    def worker(self, name="worker", **settings):
        """Started, but not yet ready. Workers of one name share a data folder."""
        with Worker(self.folder / name, self.environment, **settings) as worker:
            yield worker


def _answer(ask):
    """A broker refuses questions about what it has only just created."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return ask()
        except (KafkaException, TurnstreamError) as failure:
            if time.monotonic() > give_up:
                raise TurnstreamError(f"the broker does not answer: {failure}") from None
            time.sleep(0.05)
