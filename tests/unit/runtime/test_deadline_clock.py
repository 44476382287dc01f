import queue
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException

from turnstream.runtime import deadline_clock

HOLD_SECONDS = 5


class Probes:
    """A DeadlineClock of one partition, whose clock and broker move only when the test says."""

    def __init__(self, monkeypatch):
        self.now = 100.0
        self._asked, self._answers = queue.SimpleQueue(), queue.SimpleQueue()
        monkeypatch.setattr(deadline_clock, "_PROBE_SECONDS", 0)
        monkeypatch.setattr(deadline_clock, "time", SimpleNamespace(time=self._clock, monotonic=self._clock))
        monkeypatch.setattr(deadline_clock.offsets, "ends", self._ends)
        self.clock = deadline_clock.DeadlineClock(None, "topic", [0], HOLD_SECONDS)
        self._asked.get(timeout=60)

    def answer(self, end, after=1):
        """None fails the probe. Returns when the probe was made, in milliseconds."""
        asked_at = int(self.now * 1000)
        self.now += after
        self._answers.put(end)
        self._asked.get(timeout=60)
        return asked_at

    def sit_out_the_hold(self, end):
        for _ in range(HOLD_SECONDS):
            self.answer(end)
            assert self.settled(end) == 0

    def settled(self, position):
        return self.clock.settled_until(0, position)

    def close(self):
        self.clock.close()
        self._answers.put(0)

    def _clock(self):
        return self.now

    def _ends(self, *_):
        self._asked.put(None)
        if (end := self._answers.get()) is None:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        return {0: end}


@pytest.fixture
def probes(monkeypatch):
    """Past the hold that follows an assignment."""
    probes = Probes(monkeypatch)
    probes.sit_out_the_hold(10)
    yield probes
    probes.close()


def test_time_settles_only_once_its_end_is_read(probes):
    asked_at = probes.answer(10)
    assert probes.settled(9) == 0
    assert probes.settled(10) == asked_at


def test_a_reader_that_never_reaches_the_newest_end_still_advances(probes):
    first = probes.answer(10)
    assert probes.settled(5) == 0
    second = probes.answer(20)
    assert probes.settled(15) == first
    probes.answer(30)
    assert probes.settled(19) == first
    assert probes.settled(25) == second


@pytest.mark.parametrize(("end", "after"), [(None, 1), (10, 3)], ids=["no answer", "a slow answer"])
def test_an_outage_holds_deadlines_again(probes, end, after):
    assert probes.answer(10) == probes.settled(10)
    probes.answer(end, after)
    assert probes.settled(10) == 0
    probes.sit_out_the_hold(10)
    assert probes.answer(10) == probes.settled(10)
