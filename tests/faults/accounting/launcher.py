"""`turnstream worker`, wrapped so that it signals itself at a chosen step: `python launcher.py TRAP`.

The file TRAP holds a step, a signal's number, and `any` or `deadline-only`. It is removed as it springs.
With `--at-least-once` the outputs bypass the transaction, which gives the checker something to find.
"""

import faulthandler
import signal
import sys
from pathlib import Path

from turnstream.cli.main import main
from turnstream.kafka import clients
from turnstream.runtime import fair_reader
from turnstream.runtime.assignment import Assignment
from turnstream.runtime.restore import Restore
from turnstream.runtime.state import PartitionState
from turnstream.runtime.writer import TransactionWriter
from turnstream.settings import Settings


class Trap:
    def __init__(self, path):
        self.path = path
        self.kinds = set()

    def enter_commit(self, assignment, _writer):
        """A commit with no output would prove little, so it springs nothing."""
        self.kinds = set()
        if any(outbox._waiting or outbox.size_bytes for outbox in assignment._next.outboxes):
            unmoved = assignment._positions.items() <= assignment._committed.items()
            self.kinds = {"any", "deadline-only"} if unmoved else {"any"}
        self.reach("processed")

    def enter_restore(self, _restore, _partition, records, _checkpoint):
        self.kinds = {"any"} if records else set()
        self.reach("restoring")

    def reach(self, step, writer=None):
        try:
            wanted, number, kind = self.path.read_text().split()
        except FileNotFoundError:
            return
        if wanted == step and kind in self.kinds:
            if writer:
                writer._producer.flush()  # or the broker would have nothing to abort
            self.path.unlink(missing_ok=True)
            signal.raise_signal(int(number))


def wrap(owner, name, before=None, after=None):
    original = getattr(owner, name)

    def wrapped(*args):
        if before:
            before(*args)
        result = original(*args)
        if after:
            after(*args)
        return result

    setattr(owner, name, wrapped)


def send_outside_the_transaction():
    producer = clients.producer(Settings.load())

    def send(_writer, records):
        for topic, value, key, partition, headers in records:
            producer.produce(topic, value, key, partition, headers=headers)
        producer.flush()

    TransactionWriter.send = send


if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # shows where a hung worker is
    fair_reader._SHARE_RECORDS = 1000  # so that the small backlogs of these tests pause partitions too
    trap = Trap(Path(sys.argv[1]))
    if "--at-least-once" in sys.argv:
        send_outside_the_transaction()
    wrap(Assignment, "commit", before=trap.enter_commit)
    wrap(TransactionWriter, "send", after=lambda writer, _: trap.reach("outputs-sent", writer))
    wrap(TransactionWriter, "send_offsets", before=lambda writer, *_: trap.reach("changes-sent", writer))
    wrap(
        TransactionWriter,
        "commit",
        before=lambda writer: trap.reach("offsets-sent", writer),
        after=lambda _: trap.reach("committed"),
    )
    wrap(PartitionState, "committed", after=lambda *_: trap.reach("partly-stored"))
    wrap(Restore, "_apply", after=trap.enter_restore)
    sys.argv[1:] = ["worker", "--only", "accounting"]
    main()
