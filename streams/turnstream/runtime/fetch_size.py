"""How much of an input topic is fetched at once."""

import time
from contextlib import suppress
from pathlib import Path

from turnstream.kafka.fetcher import INPUT_FETCH_BYTES, Fetcher
from turnstream.kafka.topics import Topic
from turnstream.settings import Settings

_TRIAL_SECONDS = 30
_CAUTIOUS_DIVISOR = 8


class FetchSize:
    """Small enough for any input in batches of the usual size; smaller yet after a run that died young.

    A producer that packs many huge records into one batch compresses them further still. If that ends
    the process, the next one finds the trial's file, and reads them nearly one batch at a time.
    """

    def __init__(self, settings: Settings, folder: Path) -> None:
        chosen = settings.kafka.get("fetch.max.bytes", "")
        self._chosen = int(chosen) if chosen.isdecimal() else None
        self._trial = folder / "trial"
        self._is_cautious = self._trial.exists()
        self._trial_began: float | None = time.monotonic()
        with suppress(OSError):  # a full disk is reported by the store
            self._trial.touch()

    def bytes_for(self, topic: Topic) -> int:
        """For one broker. They are all asked at once, so many of them share what two would get."""
        usual = self._chosen or max(2 * INPUT_FETCH_BYTES // max(topic.leaders, 2), INPUT_FETCH_BYTES // 4)
        return min(usual, INPUT_FETCH_BYTES) // _CAUTIOUS_DIVISOR if self._is_cautious else usual

    def adjust(self, fetcher: Fetcher, topic: Topic, *, is_reading: bool) -> None:
        """The trial ends once the input has been read for a while with no huge record in it."""
        if self._trial_began is None:
            return
        if not is_reading:
            self._trial_began = time.monotonic()
        elif time.monotonic() - max(self._trial_began, fetcher.saw_huge_at) > _TRIAL_SECONDS:
            self.end_trial()
            if self._is_cautious:
                self._is_cautious = False
                fetcher.reopen(self.bytes_for(topic))

    def end_trial(self) -> None:
        self._trial_began = None
        with suppress(OSError):
            self._trial.unlink()
