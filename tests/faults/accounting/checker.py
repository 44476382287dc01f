"""The judge of every fault test: the committed output must equal a pure replay of the committed input.

A deadline is the one thing that the input does not fix. The replay passes it after a turn's last event or,
where `early_deadlines` allows, after whichever event explains the output; such a turn must be unknown.
"""

from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime

import msgspec
from confluent_kafka import murmur2
from msgspec.structs import replace

from tests.faults.accounting.traffic import RATES
from turnstream import accounting
from turnstream.accounting import state
from turnstream.accounting.summary import summarize
from turnstream.kafka import schemas
from turnstream.kafka.forwarding import forwarded_from
from turnstream.kafka.framing import AvroReader
from turnstream.kafka.scanning import scan
from turnstream.model import times
from turnstream.model.decoding import Unreadable, decode_event
from turnstream.model.events import ObservationEvent
from turnstream.model.figures import figures_of
from turnstream.model.revision import Revision
from turnstream.model.summary import JobEvent, Summary
from turnstream.runtime.codec import RESERVED
from turnstream.runtime.store import StateStore, StoreError


def records(settings, topic):
    return (record for batch in scan(settings, topic) for record in batch)


def values_by_key(settings, topic):
    values = defaultdict(list)
    for record in records(settings, topic):
        values[record.key()].append(record.value())
    return values


@dataclass
class Input:
    """The input topic. A place is the partition and offset where a producer wrote a record."""

    written: int = 0
    arrivals: dict = field(default_factory=lambda: defaultdict(list))
    unreadable: list = field(default_factory=list)
    strays: dict = field(default_factory=dict)
    forwarded: list = field(default_factory=list)

    @classmethod
    def read(cls, settings, owners):
        self = cls()
        for record in records(settings, settings.observations_topic):
            place, timestamp = (record.partition(), record.offset()), record.timestamp()[1]
            first = forwarded_from(record)
            if first and first.app != settings.app_id:
                continue
            self.written += first is None
            try:
                event = decode_event(record.value())
            except Unreadable as problem:
                self.unreadable.append((*place, problem.reason))
                continue
            if first:
                place, timestamp = (first.partition, first.offset), first.timestamp
                self.forwarded.append((place, event))
            elif timestamp < 0:
                timestamp = None
            key = event.runtime_job_id.encode()
            if murmur2(key, owners) == record.partition():
                self.arrivals[key].append((key, event, timestamp, place))
            else:
                self.strays[place] = event
        return self


@dataclass
class Output:
    """What the workers left in Kafka and on their disks. `stores` lists each partition's current ones."""

    summaries: dict
    revisions: dict
    open_turns: dict
    feed: dict
    rejects: list
    table: dict
    stores: dict
    damaged: set
    """Partitions whose store a test has garbled in a block that no worker has read since."""

    @classmethod
    def read(cls, settings, owners, data_dirs, garbled_dirs):
        table, ends = {partition: {} for partition in range(owners)}, Counter()
        for record in records(settings, settings.changelog_topic):
            ends[record.partition()] = record.offset() + 1
            table[record.partition()][record.key()] = record.value()
        table = {
            partition: {key: value for key, value in values.items() if value and key < RESERVED}
            for partition, values in table.items()
        }
        stores, damaged = defaultdict(list), set()
        for path in (path for folder in data_dirs for path in folder.glob("*/partition-*")):
            partition = int(path.name.removeprefix("partition-"))
            try:
                with closing(StateStore(path, 1 << 20)) as store:
                    if store.checkpoint and store.checkpoint.offset >= ends[partition]:
                        keys = list(store.keys())
                        stores[partition].append({key: store.get(key) for key in keys})
            except StoreError:
                if path.parent.parent not in garbled_dirs:
                    raise
                damaged.add(partition)
        return cls(
            values_by_key(settings, settings.turn_usage_topic),
            values_by_key(settings, settings.revisions_topic),
            values_by_key(settings, settings.open_turns_topic),
            values_by_key(settings, settings.job_events_topic),
            [msgspec.json.decode(record.value()) for record in records(settings, settings.rejects_topic)],
            table,
            stores,
            damaged,
        )


class Checker:
    """`flaws` lists what is lost, doubled or wrong. `counts` says what was looked at."""

    def __init__(self, settings, source, output, *, early_deadlines=False, markers_expire=False):
        self.flaws = []
        self.counts = Counter(events=source.written, forwarded=len(source.forwarded))
        self._output = output
        self._early_deadlines = early_deadlines
        self._markers_expire = markers_expire
        self._summary_reader = AvroReader(settings, schemas.packaged("TurnUsage"))
        self._revision_reader = AvroReader(settings, schemas.packaged("Revision"))
        self._feed_reader = AvroReader(settings, schemas.packaged("JobEvent"))
        self._rules = accounting.Rules(1, 1, round(settings.closed_retention_seconds * 1000), "whole")
        self._unexplained = {key: one for values in output.table.values() for key, one in values.items()}
        self._rejects = defaultdict(list)
        for reject in output.rejects:
            job = reject["event"] and reject["runtime_job_id"].encode()
            self._rejects[job].append((reject["partition"], reject["offset"], reject["reason"]))
        self.counts["rejects"] = len(output.rejects)

        for key, arrivals in source.arrivals.items():
            self._check_turn(key, arrivals)
        written = {*output.summaries, *output.revisions, *output.open_turns, *output.feed, *self._rejects}
        strangers = written - {*source.arrivals, None}
        self._expect(not strangers, f"output: no input for {sorted(strangers)[:5]}")
        self._expect(
            sorted(self._rejects[None]) == sorted(source.unreadable), "rejects: not one per unreadable record"
        )
        self._expect(
            len(source.forwarded) == len(source.strays) and dict(source.forwarded) == source.strays,
            "forwarding: not one copy of each stray event",
        )
        self._expect(not self._unexplained, f"table: no input for {sorted(self._unexplained)[:5]}")
        for partition, restored in output.table.items():
            stores = output.stores[partition]
            self._expect(
                (stores or partition in output.damaged) and all(store == restored for store in stores),
                f"store: partition {partition} differs from a fresh restore",
            )

    def _expect(self, holds, flaw):
        if not holds:
            self.flaws.append(flaw)

    def _check_turn(self, key, arrivals):
        written = self._output.summaries.get(key, [])
        if len(written) != 1:
            self.flaws.append(f"summaries: {len(written)} for {key}")
            return
        summary = _as_accounted(self._summary_reader.read(written[0]), Summary[int])
        feed = [_as_accounted(self._feed_reader.read(one), JobEvent) for one in self._output.feed[key]]
        now = summary.closed_at
        revisions = [
            replace(_as_accounted(self._revision_reader.read(one), Revision[int]), revised_at=now)
            for one in self._output.revisions[key]
        ]
        seen = {
            "summary": [summary],
            "revisions": revisions,
            "feed": feed,
            "rejects": sorted(self._rejects[key]),
        }
        expected, table = self._replay(arrivals, len(arrivals), now)
        if seen != expected and self._early_deadlines and summary.accounting == "unknown":
            replays = (self._replay(arrivals, cut, now) for cut in range(1, len(arrivals)))
            expected, table = next((one for one in replays if one[0] == seen), (expected, table))
            self.counts["closed early"] += 1
        self.flaws += [
            f"{part}: {key} has {seen[part]}, not {expected[part]}"
            for part in seen
            if seen[part] != expected[part]
        ]
        for name, value in table.items():
            stored = self._unexplained.pop(name, None)
            self._expect(
                state.decode(stored) == value if stored else self._markers_expire, f"table: {name} differs"
            )
        if summary.accounting != "unknown":
            timed_calls = _accepted_calls(arrivals, seen["rejects"])
            calls = [call for call, _ in timed_calls]
            self._expect(_is_plain_sum(summary, calls), f"summary: {key} is not the sum")
            if all((call.provider, call.model) in RATES for call in calls):
                self._expect(
                    summary.cost_nano_usd == sum(map(_plain_cost, calls)), f"cost: {key} is not the sum"
                )
                self.counts["priced"] += 1
            self._expect(
                _by_quarter(summary.lines) == _plain_lines(timed_calls), f"lines: {key} are not the sums"
            )
            self._check_late_calls(key, arrivals, summary, revisions)
        self._check_open_turn(key, arrivals)
        self.counts["turns"] += 1
        self.counts[summary.unknown_reason or "known"] += 1

    def _check_late_calls(self, key, arrivals, summary, revisions):
        """The turn was complete, so only a marked call adds to it: once, however often it came."""
        calls = [event.observation for _, event, _, _ in arrivals if isinstance(event, ObservationEvent)]
        marked = {call.id: call for call in calls if call.uncounted}.values()
        added = figures_of(summary, revisions).at_least["cost"] - figures_of(summary).at_least["cost"]
        self._expect(added == sum(map(_plain_cost, marked)), f"late calls: {key} gained {added}")
        self.counts["late calls"] += len(marked)

    def _check_open_turn(self, key, arrivals):
        """It was shown as it stood after more and more of its events, and then deleted once."""
        if not (written := self._output.open_turns[key]):
            return
        *shown, last = written
        if last is not None or not shown or None in shown:
            self.flaws.append(
                f"open turns: {key} is not shown and then deleted, but {list(map(bool, written))}"
            )
            return
        stages = self._stages(key, arrivals)
        for value in shown:  # `in` uses the stages up, so each must come after the one before
            so_far = _as_accounted(self._summary_reader.read(value), Summary[int])
            self._expect(so_far in stages, f"open turns: {key} never stood at {so_far}")
        self.counts["shown"] += len(shown)

    def _stages(self, key, arrivals):
        turns = accounting.MemoryTurns()
        for arrival in arrivals:
            if accounting.apply(turns, [arrival], self._rules, 0).summaries:
                return
            yield summarize(key.decode(), turns.load(key), None, self._rules.prices)

    def _replay(self, arrivals, cut, now):
        turns = accounting.MemoryTurns()
        results = [accounting.apply(turns, arrivals[:cut], self._rules, now, settled_until=now + 1)]
        if cut < len(arrivals):
            results.append(accounting.apply(turns, arrivals[cut:], self._rules, now))
        return {
            "summary": [summary for result in results for summary in result.summaries],
            "revisions": [revision for result in results for revision in result.revisions],
            "feed": [record for result in results for record in result.feed],
            "rejects": sorted((*one.origin, one.reason) for result in results for one in result.refusals),
        }, turns.changes


def _as_accounted(record, kind):
    """With its times in milliseconds."""

    def convert(value):
        if isinstance(value, dict):
            return {name: convert(field) for name, field in value.items()}
        if isinstance(value, list):
            return list(map(convert, value))
        return times.to_millis(value) if isinstance(value, datetime) else value

    return msgspec.convert(convert(record), kind)


def _accepted_calls(arrivals, rejects):
    """Each with the time at which it first came."""
    refused, calls = {(partition, offset) for partition, offset, _ in rejects}, {}
    for _, event, timestamp, place in arrivals:
        if isinstance(event, ObservationEvent) and place not in refused:
            calls.setdefault(event.observation.id, (event.observation, timestamp))
    return list(calls.values())


def _by_quarter(lines):
    sums = Counter()
    for line in lines:
        sums[line.period_start, line.model, "calls"] += line.call_count
        sums[line.period_start, line.model, "input"] += line.input_tokens
    return sums


def _plain_lines(timed_calls):
    sums = Counter()
    for call, at in timed_calls:
        quarter = None if at is None or at > times.LATEST else at - at % 900_000
        sums[quarter, call.model, "calls"] += 1
        sums[quarter, call.model, "input"] += call.usage.input_tokens
    return sums


def _is_plain_sum(summary, calls):
    """Without the accounting's code, so that the replay cannot share a mistake with the worker."""
    return (summary.call_count, summary.usage.input_tokens, summary.usage.output_tokens) == (
        len(calls),
        sum(call.usage.input_tokens for call in calls),
        sum(call.usage.output_tokens for call in calls),
    )


def _plain_cost(call):
    fresh, cached, output = RATES[call.provider, call.model]
    read = call.usage.cache_read_input_tokens
    return (call.usage.input_tokens - read) * fresh + read * cached + call.usage.output_tokens * output
