"""What the way in which a turn's block was left says of its outcome."""

from collections.abc import Iterable

from turnstream.model.events import Outcome
from turnstream.providers import failures
from turnstream.providers.http.refusals import was_refused


def outcome_of(error: BaseException, observed: Iterable[BaseException]) -> Outcome:
    if is_cancellation(error):
        return Outcome("cancelled")
    if cause := next(filter(None, map(failures.provider_cause, failures.linked(error))), None):
        return Outcome("failed", failure_cause=cause)
    # Whatever it is, an error that the caller observed is a call's.
    if any(error is seen for seen in observed):
        return Outcome("failed", failure_cause="other")
    return Outcome("failed", fault_code="agent_error")


def is_cancellation(error: BaseException | None) -> bool:
    """Beside asyncio's, an interrupt and an exit, this takes in those of futures and of Temporal."""
    return error is not None and (
        not isinstance(error, Exception) or type(error).__name__ == "CancelledError"
    )


def may_be_a_calls(error: BaseException | None) -> bool:
    """Whether a client library raised it over a request that may have been served."""
    return error is not None and any(
        type(one).__module__ != "builtins" and failures.provider_cause(one) and not was_refused(one)
        for one in failures.linked(error)
    )


def combined(ours: Outcome | None, theirs: Outcome | None) -> Outcome | None:
    """An agent SDK knows best how its turn went, unless the caller says that it did not complete."""
    if ours is None or theirs is None:
        return ours or theirs
    outcome = theirs if ours.status == "completed" else ours
    outcome.reported_usage = ours.reported_usage or theirs.reported_usage
    return outcome
