"""Celery. The turn travels in a header of the task's message."""

from importlib import import_module
from types import ModuleType
from typing import Any

from turnstream.client.following.handover import KEY, Handover, to_hand_over

_HANDOVER = "_turnstream_handover"


def hook(celery: ModuleType) -> None:
    signals = import_module(f"{celery.__name__}.signals")
    signals.before_task_publish.connect(_publishing, weak=False)
    signals.task_prerun.connect(_starting, weak=False)
    signals.task_postrun.connect(_ended, weak=False)
    # The task that is running may be what has made the first Emitter.
    if task := import_module(f"{celery.__name__}._state").get_current_worker_task():
        _starting(task)


def _publishing(headers: Any = None, **_: object) -> None:
    if isinstance(headers, dict) and (handed := to_hand_over()):
        headers[KEY] = handed[0]


def _starting(task: Any, **_: object) -> None:
    request = task.request
    if carrier := request.get(KEY) or (request.headers or {}).get(KEY):
        setattr(request, _HANDOVER, handover := Handover(carrier))
        handover.begin()


def _ended(task: Any, retval: object = None, **_: object) -> None:
    if handover := vars(task.request).pop(_HANDOVER, None):
        handover.end(retval if isinstance(retval, BaseException) else None)
