"""The lines of OpenAI's and Anthropic's batch results, each of which wraps a reply or an error."""

from typing import NamedTuple

from turnstream.providers.failures import is_refusal
from turnstream.providers.fields import NOTHING, Fields, count, fields

_NEVER_RUN = ("canceled", "expired", "batch_cancelled", "batch_expired")


class BatchResult(NamedTuple):
    reply: Fields = NOTHING
    error: object = None
    status: int | None = None
    refused: bool = False


def batch_result(record: Fields) -> BatchResult | None:
    """None for a record that is no such line."""
    if "custom_id" not in record:
        return None
    if result := fields(record.get("result")):
        if (kind := result.get("type")) == "succeeded":
            return BatchResult(fields(result.get("message")))
        error = result.get("error") or kind
        return BatchResult(error=error, refused=kind in _NEVER_RUN or is_refusal(error))
    response = fields(record.get("response"))
    body, status = fields(response.get("body")), count(response.get("status_code"))
    if status == 200:
        return BatchResult(body)
    if error := record.get("error") or body.get("error") or status:
        refused = fields(error).get("code") in _NEVER_RUN or is_refusal(error, status)
        return BatchResult(error=error, status=status, refused=refused)
    return BatchResult(body) if body else None
