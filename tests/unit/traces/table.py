"""A table of traces that keeps each value in its stored form, with a clock that tests move."""

from tests.support.otlp import JSON, encoded, export
from turnstream.traces import assembly, otlp_json, stored
from turnstream.traces.export import Export

PERIODS = assembly.Periods(quiet_millis=30_000, closed_retention_millis=86_400_000)


def by_trace(*spans):
    otlp_json.read(encoded(export(spans), JSON), found := Export())
    return found.traces


class Table:
    def __init__(self, values=None):
        self.values = dict(values or {})
        self.changes = {}
        self.now = 1

    def load(self, key):
        if key in self.changes:
            return self.changes[key]
        return stored.decode(self.values[key]) if key in self.values else None

    def due(self, until):
        values = {key: self.load(key) for key in self.values}
        return {key: one for key, one in values.items() if one and one.deadline and one.deadline <= until}

    def take(self, arrivals):
        result = assembly.apply(self, arrivals, PERIODS, self.now, self.now)
        self.values |= {key: value and stored.encode(value) for key, value in self.changes.items()}
        self.values = {key: value for key, value in self.values.items() if value}
        self.changes = {}
        return result

    def send(self, *spans):
        return self.take(by_trace(*spans))

    def wait(self, seconds):
        self.now += seconds * 1000
        return self.take({})
