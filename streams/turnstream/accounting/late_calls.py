"""The revision for a call that came after its turn had closed."""

from turnstream.accounting.calls import line_of_call
from turnstream.model.events import ObservationEvent
from turnstream.model.revision import Revision, late_call_id, summary_id
from turnstream.pricing.prices import Prices


def late_call(
    event: ObservationEvent, at: int | None, now: int | None, prices: Prices, *, is_new: bool
) -> Revision[int]:
    """It has a line only if it `is_new`: no part of it can be counted already."""
    job_id, call = event.runtime_job_id, event.observation
    revision: Revision[int] = Revision(
        id=late_call_id(job_id, call.id),
        kind="late_call",
        runtime_job_id=job_id,
        target=summary_id(job_id),
        occurred_at=at,
        revised_at=now,
    )
    if is_new and (call.uncounted or call.scope == "per_call"):
        revision.lines = [line_of_call(call, at, prices)]
        revision.price_table = prices.name
    return revision
