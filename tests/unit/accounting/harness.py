"""Drives the accounting with JSON events, through the stored form of every value."""

import json

import msgspec

from turnstream import accounting
from turnstream.accounting import state
from turnstream.model.decoding import decode_event
from turnstream.model.summary import with_datetimes
from turnstream.pricing.loading import load_prices

GRACE, IDLE, RETENTION = 60_000, 86_400_000, 30 * 86_400_000
LIST_PRICES = load_prices()


class Books:
    def __init__(self, projection="off", prices=LIST_PRICES, live=0):
        self.turns = accounting.MemoryTurns()
        self.projection = projection
        self.prices = prices
        self.live = live
        self.now = 1_000
        self.typed, self.revisions, self.open_turns = [], [], []
        self.summaries, self.feed, self.refused = [], [], []
        self.duplicates = 0

    def take(self, *events, timestamps=None, settled_until=0):
        decoded = [decode_event(json.dumps(event).encode()) for event in events]
        arrivals = [
            (event.runtime_job_id.encode(), event, timestamp, None)
            for event, timestamp in zip(decoded, timestamps or [None] * len(events), strict=True)
        ]
        rules = accounting.Rules(GRACE, IDLE, RETENTION, self.projection, self.prices, self.live)
        result = accounting.apply(self.turns, arrivals, rules, self.now, settled_until, most_reminders=100)
        self.typed += result.summaries
        self.revisions += result.revisions
        self.open_turns += [*result.no_longer_open, *result.shown]
        self.summaries += msgspec.to_builtins(list(map(with_datetimes, result.summaries)))
        self.feed += result.feed
        self.refused += [(refusal.reason, refusal.detail.partition(":")[0]) for refusal in result.refusals]
        self.duplicates += result.duplicates
        return self

    def reload(self):
        self.turns.changes = {
            key: state.decode(state.encode(value)) for key, value in self.turns.changes.items() if value
        }
        return self

    def wait(self, millis):
        self.now += millis
        return self.reload().take(settled_until=self.now)

    @property
    def summary(self):
        (only,) = self.summaries
        return only


def summary_of(*events):
    """The one summary, once every deadline of an open turn has passed."""
    return Books().take(*events).wait(IDLE).summary
