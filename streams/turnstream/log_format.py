"""Log lines: readable on a terminal, JSON elsewhere, and never a payload or a secret."""

import logging
import sys
import threading
import time
from typing import Any

import structlog

_QUIET_LIBRARIES = ("faust", "mode", "aiohttp", "asyncio", "httpx", "httpx2", "httpcore2", "filelock")


def configure(level: str) -> None:
    """Sends our lines and our libraries' to standard error."""
    stamps: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso")]
    # Values go through `repr` or JSON, so an id cannot steer a terminal; tracebacks show no variables.
    render: list[Any] = (
        [
            structlog.dev.ConsoleRenderer(
                repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
            )
        ]
        if sys.stderr.isatty()
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    formatter = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler()
    handler.setFormatter(
        formatter(foreign_pre_chain=stamps, processors=[formatter.remove_processors_meta, *render])
    )
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    for library in _QUIET_LIBRARIES:  # Faust logs every value that an agent yields at DEBUG
        logging.getLogger(library).setLevel(logging.WARNING)
    # Python would write these as bare text, which a log collector takes for many broken lines.
    logging.captureWarnings(True)
    sys.excepthook = lambda *failure: log.critical("crashed", exc_info=failure)
    threading.excepthook = lambda failure: log.critical("a thread crashed", exc_info=failure.exc_value)
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *stamps, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )


log: structlog.stdlib.BoundLogger = structlog.get_logger("turnstream")


class ThrottledLog:
    """Warnings that input or an outage could repeat without end: each message once in a period."""

    def __init__(self, seconds: float = 10) -> None:
        self._seconds = seconds
        self._quiet: dict[str, tuple[float, int]] = {}

    def warning(self, message: str, **fields: object) -> None:
        """`message` must be one of a fixed few; what varies goes in `fields`."""
        until, held_back = self._quiet.get(message, (0.0, 0))
        now = time.monotonic()
        if now < until:
            self._quiet[message] = until, held_back + 1
            return
        self._quiet[message] = now + self._seconds, 0
        log.warning(message, **fields, **({"similar_not_logged": held_back} if held_back else {}))
