"""A store that is filled without Kafka."""

from msgspec.structs import replace

from tests.support.summaries import summaries_of
from turnstream.kafka.avro_tables import table_of
from turnstream.reports.query import Query
from turnstream.reports.sums import Sums
from turnstream.store.database import SCHEMAS, Store, placed


class FilledStore(Store):
    def add(self, summaries, **changes):
        """At the end of partition 0."""
        before = self.source("summaries")
        first = before.positions.get(0, 0)
        changes = {"starts": before.starts or {0: 0}, "complete_at": 1} | changes
        after = replace(before, positions={0: first + len(summaries)}, **changes)
        table = placed(table_of(summaries, SCHEMAS["summaries"]), list(range(first, first + len(summaries))))
        self.advance("summaries", before, after, table)

    def add_turns(self, *turns, **changes):
        self.add([summary for events in turns for summary in summaries_of(events)], **changes)

    def ask(self, question, *arguments):
        with self.snapshot() as snapshot:
            return question(snapshot, *arguments)

    def sums(self, *by, **words):
        return self.ask(lambda snapshot: Sums(snapshot, Query.parse(by, **words)).rows())
