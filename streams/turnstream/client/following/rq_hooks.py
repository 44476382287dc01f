"""RQ. The turn travels in the job's `meta`."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from turnstream.client.following.handover import KEY, Handover, to_hand_over
from turnstream.client.hooking import Wrapped
from turnstream.client.wrapping import wrap

_HANDOVER = "_turnstream_handover"


def hook(rq: ModuleType) -> None:
    wrap(rq.Queue, "create_job", _create)
    wrap(import_module(f"{rq.__name__}.job").Job, "perform", _perform)
    # A worker imports a job's module only to run it, so as a rule the Emitter is made within `perform`.
    if (job := rq.get_current_job()) and (handover := _handover_of(job)):
        setattr(job, _HANDOVER, handover)
        handover.begin()
        for method in ("handle_job_success", "handle_job_failure"):
            owner = next(kind for kind in rq.Worker.__mro__ if method in vars(kind))
            wrap(owner, method, _conclude)


def _handover_of(job: Any) -> Handover | None:
    carrier = job.meta.get(KEY) if isinstance(job.meta, dict) else None
    return Handover(carrier) if carrier else None


def _create(create: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    job = create(*args, **kwargs)
    if isinstance(job.meta, dict) and (handed := to_hand_over()):
        job.meta = job.meta | {KEY: handed[0]}
    return job


def _perform(perform: Wrapped, job: Any, args: Any, kwargs: Any) -> Any:
    if (handover := _handover_of(job)) is None:
        return perform(*args, **kwargs)
    with handover:
        return perform(*args, **kwargs)


def _conclude(conclude: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    if handover := vars(args[0] if args else kwargs["job"]).pop(_HANDOVER, None):
        handover.end(sys.exception())
    return conclude(*args, **kwargs)
