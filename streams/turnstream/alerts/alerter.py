"""The part of `serve` that keeps the alerts' topic level with the budgets."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from itertools import chain, islice

import msgspec

from turnstream import metrics
from turnstream.alerts.duty_cycle import DutyCycle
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
        self._checking, self._tending = DutyCycle(0.5, _CHECK_SECONDS), DutyCycle(0.1)
        self._needs_tending = False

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
            self._needs_tending |= self._reader.poll(_POLL_SECONDS)
        except NoAlertsTopic:
            topics.ensure(clients.admin(self._settings), self._settings, [self._settings.alerts_topic])
            return
        if not self._reader.is_current:
            return
        if self._webhook and (self._needs_tending or self._webhook.taken) and self._tending.is_due:
            self._tend(self._webhook)
        if self._checking.is_due:
            self._needs_tending = True  # time alone can make another replica's alert ours to post
            with self._checking.running():
                self._check()

    def _tend(self, webhook: Webhook) -> None:
        now, standing = datetime.now(UTC), self._reader.standing
        with self._tending.running():
            while webhook.taken:
                self._rules.note_delivery(webhook.taken.popleft(), now)
            webhook.due = self._rules.to_post(standing, now)
            receipts = self._rules.receipts(standing)
        metrics.WEBHOOK_WAITING.set(len(webhook.due))
        self._write(receipts)
        self._needs_tending = False

    def _check(self) -> None:
        """The file is read each time, so that a change needs no restart."""
        now, standing = datetime.now(UTC), self._reader.standing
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

    def _write(self, changes: Changes) -> None:
        left = iter(changes.items())
        while some := list(islice(left, _WRITTEN_AT_ONCE)):
            records = {id.encode(): msgspec.json.encode(alert) if alert else None for id, alert in some}
            clients.write_now(self._settings, self._settings.alerts_topic, records)
