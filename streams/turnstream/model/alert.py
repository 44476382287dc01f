"""A budget that has passed a threshold, and how an agent tells that it is one of its own."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from hashlib import sha256

import msgspec

THRESHOLDS = (80, 100)
STOPS_AT = 100


class Alert(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A record of the alerts' topic, and the `data` of a webhook."""

    id: str
    budget: str
    label: str | None
    value: str | None
    period: str
    since: datetime | None
    """The start of a day, week or month."""
    session_id: str | None
    runtime_job_id: str | None
    threshold: int
    amount_nano_usd: int
    cost_at_least_nano_usd: int
    """When it was raised."""
    raised_at: datetime
    expires_at: datetime
    delivered_at: datetime | None = None

    @property
    def subject(self) -> str:
        """Who is over the budget, as a digest that names nobody."""
        whose = self.label or "", self.value or ""
        if self.runtime_job_id:
            return digest(*whose, "turn", self.runtime_job_id)
        return digest(*whose, "session", self.session_id) if self.session_id else digest(*whose)


def subjects_of(labels: Mapping[str, str], session_id: str, job_ids: Iterable[str]) -> Iterator[str]:
    """Every `subject` that a turn falls under."""
    narrower = [(), ("session", session_id), *(("turn", job_id) for job_id in job_ids)]
    return (digest(*whose, *within) for whose in (("", ""), *labels.items()) for within in narrower)


def digest(*parts: str) -> str:
    return sha256(b"".join(b"%d:%s" % (len(part), part) for part in map(str.encode, parts))).hexdigest()[:24]
