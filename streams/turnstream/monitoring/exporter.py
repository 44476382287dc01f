"""Lag as metrics. What cannot be measured is withdrawn, never left at its last value."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from prometheus_client import CollectorRegistry, start_http_server

from turnstream import metrics
from turnstream.errors import TurnstreamError
from turnstream.log_format import ThrottledLog, log
from turnstream.monitoring.lag import Lag, LagMeter
from turnstream.settings import Settings

_WORKER_INTERVAL_SECONDS = 5.0
_DISCOVERY_SECONDS = 60
_GAUGES = {
    "lag_records": metrics.LAG_RECORDS,
    "lag_seconds": metrics.LAG_SECONDS,
    "uncommitted_records": metrics.LAG_OPEN,
    "offset": metrics.LAG_OFFSET,
}

Watched = Mapping[str, Collection[int] | None]
"""Groups, each with the partitions to measure, or None for all."""


@contextmanager
def beside_worker(settings: Settings, owned: Callable[[], Iterable[tuple[str, str, int]]]) -> Iterator[None]:
    """Keeps the gauges of the partitions that `owned` lists, from a thread of its own."""

    def held() -> Watched:
        partitions = defaultdict(list)
        for group, _, partition in owned():
            partitions[group].append(partition)
        return partitions

    stop = threading.Event()
    arguments = LagMeter(settings), held, _WORKER_INTERVAL_SECONDS, stop
    thread = threading.Thread(target=_export, args=arguments, name="lag", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(1)  # in an outage it is inside a Kafka call, which must not hold up the exit


def serve(settings: Settings, port: int, named: Sequence[str], seconds: float, stop: threading.Event) -> None:
    """Exports the named groups, or else all, until `stop`. It outlives an outage and missing topics."""
    registry = CollectorRegistry()  # the worker's own metrics would all read as zero here
    for gauge in (*_GAUGES.values(), metrics.LAG_MEASURED, metrics.WORKER_GROUP):
        registry.register(gauge)
    meter = LagMeter(settings)
    _show_worker_groups(meter)
    try:
        server, _ = start_http_server(port, settings.web_host, registry)
    except OSError as error:
        raise TurnstreamError(
            f"cannot listen on {settings.web_host}:{port}: {error.strerror}. "
            "Check --serve and TURNSTREAM_WEB_HOST"
        ) from None
    log.info("exporting lag", host=settings.web_host, port=port)
    watched = (lambda: dict.fromkeys(named)) if named else _Discovery(meter)
    with server:
        _export(meter, watched, seconds, stop)
        server.shutdown()


def _show_worker_groups(meter: LagMeter) -> None:
    for group in meter.worker_groups:
        metrics.WORKER_GROUP.labels(group).set(1)


class _Discovery:
    """Finding the readers takes a connection for every idle group of the cluster, so it is done seldom."""

    def __init__(self, meter: LagMeter) -> None:
        self._meter = meter
        self._found: Watched = dict.fromkeys(meter.worker_groups)
        self._again_at = 0.0

    def __call__(self) -> Watched:
        if (began := time.monotonic()) >= self._again_at:
            try:
                self._found = dict.fromkeys(self._meter.groups())
            except TurnstreamError as error:  # one broker that is down fails it; those known still count
                log.warning("cannot look for readers' groups", error=str(error))
            _show_worker_groups(self._meter)
            self._again_at = began + max(_DISCOVERY_SECONDS, 20 * (time.monotonic() - began))
        return self._found


def _export(meter: LagMeter, watched: Callable[[], Watched], seconds: float, stop: threading.Event) -> None:
    throttled = ThrottledLog(60)
    shown: dict[str, set[tuple[str, str, int]]] = defaultdict(set)
    with closing(meter):
        while not stop.is_set():
            rows: list[Lag] = []
            failures: list[TurnstreamError] = []
            for group, partitions in watched().items():
                if stop.is_set():
                    return
                try:
                    rows += meter.measure(group, partitions)
                except TurnstreamError as error:
                    failures.append(error)
            _show(rows, shown)
            if failures:
                throttled.warning("cannot measure the lag", error=str(failures[0]))
            else:
                metrics.LAG_MEASURED.set_to_current_time()
            stop.wait(seconds)


def _show(rows: list[Lag], shown: dict[str, set[tuple[str, str, int]]]) -> None:
    """Sets before it removes, so that no scrape falls into a gap."""
    for field, gauge in _GAUGES.items():
        known = {
            (row.group, row.topic, row.partition): value
            for row in rows
            if (value := getattr(row, field)) is not None
        }
        for labels, value in known.items():
            gauge.labels(*labels).set(value)
        for labels in shown[field] - known.keys():
            gauge.remove(*labels)
        shown[field] = set(known)
