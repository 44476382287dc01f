"""Which alerts to raise, withdraw and post. No I/O, and the time is an argument."""

from collections.abc import Container, Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from turnstream.model.alert import STOPS_AT, THRESHOLDS, Alert, digest
from turnstream.reports.budgets import Spend

Changes = dict[str, Alert | None]
"""What to write to the topic. None withdraws."""

AFTERMATH = timedelta(minutes=2)
"""How long a period is still checked after its end, since its last calls take a while to arrive."""

# Longer than a store that counts as current can be behind, so that this one has seen what a replica saw.
_REPLICA_LEAD = timedelta(seconds=20)
_POSTED_FOR = timedelta(days=3)
_RENEWED_AFTER = timedelta(hours=1)


def crossings(spend: Spend, now: datetime) -> Iterator[Alert]:
    for threshold in THRESHOLDS:
        if threshold < STOPS_AT or spend.state == "over":
            period = spend.since.isoformat() if spend.since else spend.subject or ""
            parts = spend.budget, spend.label, spend.value, spend.period, period, spend.amount_nano_usd
            yield Alert(
                id=digest(*map(str, parts), str(threshold)),
                budget=spend.budget,
                label=spend.label,
                value=spend.value,
                period=spend.period,
                since=spend.since,
                session_id=spend.subject if spend.period == "session" else None,
                runtime_job_id=spend.subject if spend.period == "turn" else None,
                threshold=threshold,
                amount_nano_usd=spend.amount_nano_usd,
                cost_at_least_nano_usd=spend.cost_at_least_nano_usd,
                raised_at=now,
                expires_at=spend.expires_at,
            )


class AlertRules:
    """One replica's view. Replicas share nothing but the topic, whose alerts are passed in as `standing`."""

    def __init__(self, *, posts: bool) -> None:
        self._posts = posts
        self._held: set[str] = set()
        self._unheld_since: dict[str, datetime] = {}
        self._raised_here: dict[str, datetime] = {}
        self._delivered: dict[str, datetime] = {}

    def as_read(self, alert: Alert, earlier: Alert | None) -> Alert:
        """Two replicas may raise one alert at once. The first in the topic is the one that posts it."""
        if alert.delivered_at:
            self._delivered[alert.id] = alert.delivered_at
        return replace(alert, raised_at=earlier.raised_at) if earlier else alert

    def note_delivery(self, id: str, now: datetime) -> None:
        self._delivered[id] = now

    def changes(
        self,
        standing: Mapping[str, Alert],
        spends: Iterable[Spend],
        now: datetime,
        *,
        is_current: bool,
        incomplete: Container[tuple[str, int]] = (),
    ) -> Changes:
        """The last two are those of `AtRisk`."""
        changes: Changes = {}
        held = set()
        for alert in (alert for spend in spends for alert in crossings(spend, now)):
            held.add(alert.id)
            if (known := standing.get(alert.id)) is None:
                # A store that is stuck must not bring back what a current one has withdrawn.
                if alert.expires_at > now - AFTERMATH and (is_current or alert.id not in self._held):
                    changes[alert.id] = replace(alert, delivered_at=self._delivered.get(alert.id))
                    self._raised_here.setdefault(alert.id, now)
            elif (
                known.expires_at + _RENEWED_AFTER < alert.expires_at
                or known.expires_at <= now < alert.expires_at
            ):
                changes[alert.id] = replace(known, expires_at=alert.expires_at)
        unheld = standing.keys() - held
        self._unheld_since = {
            id: self._unheld_since.get(id, now)
            for id in unheld
            if is_current and (standing[id].budget, standing[id].amount_nano_usd) not in incomplete
        }
        for id in unheld:
            known, since = standing[id], self._unheld_since.get(id)
            has_lapsed = since is not None and (id in self._held or now - since >= _REPLICA_LEAD)
            if not self._awaits_posting(known, now):
                if has_lapsed or known.expires_at <= now:
                    changes[id] = None
            elif has_lapsed and known.expires_at > now:  # it stops nobody now, but has still to be told
                changes[id] = replace(known, expires_at=now)
        self._held = held
        for notes in (self._raised_here, self._delivered):
            for id in notes.keys() - held - unheld:
                del notes[id]
        return changes

    def receipts(self, standing: Mapping[str, Alert]) -> Changes:
        """The deliveries that the topic does not show, also where a slower replica has overwritten one."""
        known = ((standing.get(id), at) for id, at in self._delivered.items())
        return {one.id: replace(one, delivered_at=at) for one, at in known if one and not one.delivered_at}

    def to_post(self, standing: Mapping[str, Alert], now: datetime) -> dict[str, Alert]:
        """Those that another replica raised wait a while, since it is likely to be posting them."""
        return {
            id: alert
            for id, alert in standing.items()
            if self._awaits_posting(alert, now)
            and (self._raised_here.get(id) == alert.raised_at or now - alert.raised_at >= _REPLICA_LEAD)
        }

    def _awaits_posting(self, alert: Alert, now: datetime) -> bool:
        return self._posts and alert.id not in self._delivered and now - alert.raised_at < _POSTED_FOR
