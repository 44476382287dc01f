"""The part of `serve` that keeps the alerts' topic level with the budgets."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from itertools import chain, islice

import msgspec

from turnstream import metrics
from turnstream.alerts.rules import AFTERMATH, AlertRules, Changes
from turnstream.alerts.webhook import Webhook
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, topics
from turnstream.kafka.alerts import AlertReader, NoAlertsTopic
from turnstream.log_format import ThrottledLog
from turnstream.model.alert import Alert
from turnstream.reports.budgets import Budget, Spend, at_risk, read_budgets
from turnstream.reports.periods import parse_zone, period_around
from turnstream.settings import PREFIX, Settings
from turnstream.store.database import Snapshot, UsageStore

_CHECK_SECONDS = 2.0
_POLL_SECONDS = 0.1
_QUERY_SECONDS = 60
_WRITTEN_AT_ONCE = 20_000


def alerting(settings: Settings, store: UsageStore) -> list[Callable[[threading.Event], None]]:
    """What to run, each on a thread until its event is set. Raises `TurnstreamError` for a bad setting."""
    webhook = Webhook(settings.webhook_url, settings.webhook_secret) if settings.webhook_url else None
    if settings.budgets_file is None:  # and a `serve` without budgets withdraws nobody else's alerts
        if webhook:
            raise TurnstreamError(
                f"{PREFIX}WEBHOOK_URL: there is nothing to post without {PREFIX}BUDGETS_FILE"
            )
        return []
    return [_Alerter(settings, store, webhook).run, *([webhook.run] if webhook else [])]


def _of_periods_just_ended(snapshot: Snapshot, budgets: list[Budget], now: datetime) -> Iterator[Spend]:
    before, dated = now - AFTERMATH, [one for one in budgets if one.is_by_calendar]
    if any(period_around(before, one.period, parse_zone(one.zone))[1] <= now for one in dated):
        yield from (spend for spend in at_risk(snapshot, dated, before).spends if spend.expires_at <= now)


class _Alerter:
    def __init__(self, settings: Settings, store: UsageStore, webhook: Webhook | None) -> None:
        self._settings = settings
        self._store = store
        self._webhook = webhook
        self._rules = AlertRules(posts=webhook is not None)
        self._reader: AlertReader[Alert] = AlertReader(
            settings, lambda alert: self._rules.as_read(alert, self._reader.standing.get(alert.id))
        )
        self._check_at = 0.0

    def run(self, stop: threading.Event) -> None:
        throttled = ThrottledLog(60)
        with closing(self._reader):
            while not stop.is_set():
                try:
                    self._step()
                except Exception as error:  # whatever it was, the next crossing must still be told
                    metrics.ALERTS_FAILING.set(1)
                    why = str(error) if isinstance(error, TurnstreamError) else type(error).__name__
                    throttled.warning("cannot keep the budget alerts current", error=why)
                    stop.wait(_CHECK_SECONDS)

    def _step(self) -> None:
        try:
            has_news = self._reader.poll(_POLL_SECONDS)
        except NoAlertsTopic:
            topics.ensure(clients.admin(self._settings), self._settings, [self._settings.alerts_topic])
            return
        if not self._reader.is_current:
            return
        is_due = time.monotonic() >= self._check_at
        if self._webhook and (has_news or is_due or self._webhook.taken):
            self._tend(self._webhook)
        if is_due:
            self._check()

    def _tend(self, webhook: Webhook) -> None:
        now, standing = datetime.now(UTC), self._reader.standing
        while webhook.taken:
            self._rules.note_delivery(webhook.taken.popleft(), now)
        webhook.due = self._rules.to_post(standing, now)
        metrics.WEBHOOK_WAITING.set(len(webhook.due))
        self._write(self._rules.receipts(standing))

    def _check(self) -> None:
        """The file is read each time, so that a change needs no restart."""
        started, now, standing = time.monotonic(), datetime.now(UTC), self._reader.standing
        self._check_at = started + _CHECK_SECONDS
        budgets = read_budgets(self._settings.budgets_file)
        with self._store.snapshot(_QUERY_SECONDS) as snapshot:
            # A store that is being rebuilt may lack the revision that lowers a cost.
            if snapshot.freshness.complete_at is None:
                return
            found = at_risk(snapshot, budgets, now)
            spends = chain(found.spends, _of_periods_just_ended(snapshot, budgets, now))
            changes = self._rules.changes(
                standing, spends, now, is_current=found.is_current, incomplete=found.incomplete
            )
        raised = [alert for id, alert in changes.items() if alert and id not in standing]
        self._write(changes)
        for alert in raised:
            metrics.ALERTS_RAISED.labels(alert.threshold).inc()
        metrics.ALERTS_FAILING.set(0)
        # Never more than half of the time, however many values the budgets have.
        self._check_at = max(self._check_at, 2 * time.monotonic() - started)

    def _write(self, changes: Changes) -> None:
        left = iter(changes.items())
        while some := list(islice(left, _WRITTEN_AT_ONCE)):
            records = {id.encode(): msgspec.json.encode(alert) if alert else None for id, alert in some}
            clients.write_now(self._settings, self._settings.alerts_topic, records)
