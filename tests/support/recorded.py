"""An Emitter whose records stay in memory, and the summaries that a worker would make of them."""

from collections import Counter
from unittest import mock

from turnstream import Emitter, accounting
from turnstream.model.decoding import decode_event, decode_tool_call
from turnstream.model.events import ObservationEvent, OutcomeEvent

_RULES = accounting.Rules(grace_millis=1, idle_millis=1, closed_retention_millis=2, projection="off")


def summarize(events):
    arrivals = [(event.runtime_job_id.encode(), event, None, None) for event in events]
    return accounting.apply(accounting.MemoryTurns(), arrivals, _RULES, None, settled_until=1).summaries


def totals(summary):
    return summary.call_count, summary.usage.input_tokens, summary.usage.output_tokens


def at_least(summary):
    """The lower bound on input and output."""
    usages = [entry.usage for entry in summary.observed_by_model]
    return sum(one.input_tokens or 0 for one in usages), sum(one.output_tokens or 0 for one in usages)


class _Memory:
    """Stands for the sender, its losses and its receipts. Everything is delivered at once."""

    observations_topic, tool_calls_topic = "observations", "tool-calls"

    def __init__(self, *_):
        self.losses, self.drops, self.warnings, self.records = self, Counter(), [], []

    def send(self, topic, key, value, share, receipt=None, ends_turn=False):
        self.records.append((topic, key, value))

    def warn(self, message):
        self.warnings.append(message)

    def drop(self, reason, why):
        self.drops[reason] += 1
        self.warn(why)

    def new_receipt(self):
        return self

    def wait(self, until):
        return None

    def start(self):
        pass

    def flush(self, seconds):
        return True

    def close(self, seconds):
        self.on_tick(True)


class Recorded(Emitter):
    """Takes `Emitter`'s arguments. No thread releases its held calls: `tick` does."""

    def __init__(self, **arguments):
        with mock.patch("turnstream.client.delivery.sender.Sender", _Memory):
            super().__init__(**arguments)
        self.warnings = self._sender.warnings

    def tick(self):
        self._sender.on_tick(False)

    def release(self):
        """Sends what is held, however briefly."""
        self._sender.on_tick(True)

    def events(self, turn=None):
        job = getattr(turn, "runtime_job_id", turn)
        records = list(self._sender.records)
        return [
            decode_event(value)
            for topic, key, value in records
            if topic == "observations" and job in (None, key)
        ]

    def observations(self, turn):
        return [event.observation for event in self.events(turn) if isinstance(event, ObservationEvent)]

    def outcome(self, turn):
        (outcome,) = (event.outcome for event in self.events(turn) if isinstance(event, OutcomeEvent))
        return outcome

    def tool_calls(self):
        return [decode_tool_call(value) for topic, _, value in self._sender.records if topic == "tool-calls"]

    def summary(self, turn):
        (summary,) = summarize(self.events(turn))
        return summary

    def totals(self, turn):
        return totals(self.summary(turn))
