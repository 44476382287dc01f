"""Several transactional producers side by side: one has only five requests in flight to a broker."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from confluent_kafka import KafkaError, KafkaException

from turnstream.runtime.writer import TransactionWriter
from turnstream.settings import Settings

Job = Callable[[TransactionWriter], object]


class WriterPool:
    """Each writer commits other partitions' work, as separate workers would. Most workers need only one.

    After any failure, close it and build another: that ends every writer's transaction for sure.
    """

    def __init__(self, settings: Settings, transactional_id: str, folder: Path) -> None:
        self._settings = settings
        self._transactional_id = transactional_id
        self._count_file = folder / "writers"  # how many may have a transaction open
        self._writers: dict[int, TransactionWriter] = {}
        self._count = 1
        with suppress(FileNotFoundError, ValueError):
            self._count = int(self._count_file.read_text())
        self._run_all(dict.fromkeys(range(self._count), lambda _: None))

    @property
    def is_suspect(self) -> bool:
        return any(writer.is_suspect for writer in self._writers.values())

    def run(self, jobs: Mapping[int, Job], count: int) -> None:
        """Runs each job with the writer of its number, below `count`. Waits for all, even if one fails."""
        if count != self._count:
            self._count_file.write_text(str(count))
            self._count = count
            for number in [number for number in self._writers if number >= count]:
                self._writers.pop(number).close()
        self._run_all(jobs)

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()

    def _run_all(self, jobs: Mapping[int, Job]) -> None:
        if len(jobs) == 1:
            errors = list(map(self._run_one, jobs, jobs.values()))
        else:
            with ThreadPoolExecutor(len(jobs), thread_name_prefix="writer") as threads:
                errors = list(threads.map(self._run_one, jobs, jobs.values()))
        for error in errors:
            if error is not None:
                raise KafkaException(error)

    def _run_one(self, number: int, job: Job) -> KafkaError | None:
        """Returns the error: an exception in a `Future` would keep the failed producer alive."""
        try:
            if number not in self._writers:
                suffix = f".{number}" if number else ""
                self._writers[number] = TransactionWriter(self._settings, self._transactional_id + suffix)
            job(self._writers[number])
        except KafkaException as failure:
            return failure.args[0]  # type: ignore[no-any-return]
        return None
