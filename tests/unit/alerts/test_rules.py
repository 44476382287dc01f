from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from turnstream.alerts.rules import AlertRules
from turnstream.model.alert import subjects_of

DAY = datetime(2027, 1, 4, tzinfo=UTC)


def at(seconds):
    return DAY + timedelta(seconds=seconds)


def spend(state="over", **changed):
    usual = {"budget": "b", "label": "customer", "value": "acme", "period": "day", "subject": None}
    figures = {"amount_nano_usd": 100, "cost_at_least_nano_usd": 150, "state": state}
    return SimpleNamespace(**usual | figures | {"since": DAY, "expires_at": at(86400)} | changed)


class Topic:
    """Every replica reads what any of them writes."""

    def __init__(self, replicas=1, posts=False):
        self.replicas = [AlertRules(posts=posts) for _ in range(replicas)]
        self.standing = {}

    def write(self, changes):
        for id, alert in changes.items():
            earlier = self.standing.pop(id, None)
            for replica in self.replicas if alert else ():
                self.standing[id] = replica.as_read(alert, earlier)

    def check(self, seconds, *spends, replica=0, is_current=True, incomplete=()):
        rules, now = self.replicas[replica], at(seconds)
        self.write(rules.changes(self.standing, spends, now, is_current=is_current, incomplete=incomplete))
        return sorted(alert.threshold for alert in self.standing.values())


def test_each_threshold_is_raised_once_and_withdrawn_only_by_a_current_store():
    topic = Topic()
    assert topic.check(0, spend("near")) == [80]
    assert topic.check(2, spend(cost_at_least_nano_usd=101)) == [80, 100]
    assert topic.replicas[0].changes(topic.standing, [spend()], at(4), is_current=True) == {}
    assert topic.check(6, spend("near")) == [80]
    assert topic.check(600, is_current=False) == [80]
    assert topic.check(86400, is_current=False) == []


def test_the_id_changes_with_the_value_the_period_and_the_amount_and_not_with_the_spend():
    def ids(**changed):
        return set(AlertRules(posts=False).changes({}, [spend(**changed)], DAY, is_current=True))

    assert ids() == ids(cost_at_least_nano_usd=999, expires_at=at(99999))
    others = [ids(), ids(value="b"), ids(since=at(-86400)), ids(amount_nano_usd=101), ids(budget="c")]
    assert len(set().union(*others)) == 10


def test_a_replica_that_is_a_little_behind_does_not_withdraw_anothers_alert():
    topic = Topic(replicas=2)
    topic.check(0, spend())
    assert topic.check(1, replica=1) == topic.check(15, replica=1) == [80, 100]
    assert topic.check(30, replica=1) == []


def test_a_stuck_store_does_not_bring_back_what_was_withdrawn():
    topic = Topic(replicas=2)
    topic.check(0, spend())
    topic.check(0, spend(), replica=1)
    assert topic.check(60) == topic.check(62, spend(), replica=1, is_current=False) == []


def test_of_two_replicas_that_raise_an_alert_at_once_the_first_posts_it_and_the_second_stands_by():
    topic = Topic(replicas=2, posts=True)
    first, second = topic.replicas
    raised = [
        one.changes({}, [spend("near")], at(n), is_current=True) for n, one in enumerate(topic.replicas)
    ]
    topic.write(raised[0])
    topic.write(raised[1])
    assert (len(first.to_post(topic.standing, at(2))), second.to_post(topic.standing, at(2))) == (1, {})
    (id,) = second.to_post(topic.standing, at(30))
    first.note_delivery(id, at(31))
    topic.write(first.receipts(topic.standing))
    assert second.to_post(topic.standing, at(32)) == first.receipts(topic.standing) == {}


def test_a_crossing_that_ends_before_the_webhook_takes_it_stops_nobody_and_is_still_posted():
    topic = Topic(posts=True)
    topic.check(0, spend())
    topic.check(5)
    assert [alert.expires_at for alert in topic.replicas[0].to_post(topic.standing, at(6)).values()] == [
        at(5)
    ] * 2
    topic.check(7, spend())
    assert {alert.expires_at for alert in topic.standing.values()} == {at(86400)}
    assert topic.check(4 * 86400) == []


def test_a_sessions_alert_is_renewed_while_it_goes_on_and_names_only_that_session():
    topic = Topic()
    for seconds in (0, 7200):
        topic.check(
            seconds, spend(period="session", subject="s-1", since=None, expires_at=at(seconds + 86400))
        )
    ((subject, expiry),) = {(alert.subject, alert.expires_at) for alert in topic.standing.values()}
    assert expiry == at(93600)
    assert subject in subjects_of({"customer": "acme"}, "s-1", ["job"])
    assert subject not in subjects_of({"customer": "acme"}, "s-2", ["s-1"])
    assert subject not in subjects_of({"customer": "other"}, "s-1", ["job"])


def test_where_records_are_lost_an_alert_stays_until_its_budget_is_raised():
    topic = Topic()
    topic.check(0, spend(), spend(budget="whole"))
    assert topic.check(60, incomplete={("b", 100)}) == [80, 100]
    topic.check(62, incomplete={("b", 500)})
    assert topic.check(90, incomplete={("b", 500)}) == []


def test_a_crossing_in_a_periods_last_seconds_is_still_posted():
    topic = Topic(posts=True)
    assert topic.check(86405, spend()) == topic.check(86600) == [80, 100]
    assert len(topic.replicas[0].to_post(topic.standing, at(86600))) == 2
    assert Topic(posts=True).check(90000, spend()) == []
