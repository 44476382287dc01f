"""Takes the current turn along with the work that its code hands on: a file for each way of doing so."""

from turnstream.client import hooking

_HOOKS = {
    "threading": "threads",
    "asyncio.base_events": "tasks",
    "uvloop": "tasks",
    "anyio._backends._asyncio": "async_threads",
    "trio": "async_threads",
    "queue": "queue_hooks",
    "asyncio.queues": "queue_hooks",
    "anyio.streams.memory": "queue_hooks",
    "concurrent.futures.process": "processes",
    "multiprocessing.pool": "processes",
    "multiprocessing.process": "processes",
    "celery": "celery_hooks",
    "rq": "rq_hooks",
}


def install() -> None:
    hooking.install(__name__, _HOOKS)
