"""The summaries topic, written without a worker."""

import io
from datetime import UTC, datetime

import fastavro
import msgspec

from tests.integration.client.app import USAGE, App
from turnstream import ModelTotals, TurnUsage, read_summaries
from turnstream.kafka import clients, framing
from turnstream.kafka.schemas import packaged
from turnstream.model.summary_lines import with_lines


def summary(job):
    known = {"schema_version": 1, "generation": 0, "labels": {"customer": "acme"}, "transform_count": 0}
    known |= dict.fromkeys(("id", "runtime_job_id", "session_id", "turn_id"), job)
    known |= {"accounting": "per_call_sum", "usage": USAGE, "status": "completed"}
    known |= {"observed_by_model": [ModelTotals("m", None, 1, USAGE, None)]}
    known |= {"ended_at": datetime(2026, 1, 1, tzinfo=UTC)}
    known |= {"lines": [], "lines_are_complete": False}
    return with_lines(TurnUsage(**dict.fromkeys(TurnUsage.__struct_fields__) | known))


class Output(App):
    """Writes summaries as a worker does, to one partition of two."""

    def write(self, *jobs, commit=True, schema=None):
        topic, schema = self.settings.turn_usage_topic, schema or packaged("TurnUsage")
        header = framing.publish(self.settings, {topic: schema})[topic]
        producer = clients.producer(
            self.settings, {"transactional.id": self.settings.app_id, "queue.buffering.max.messages": 0}
        )
        producer.init_transactions(30)
        producer.begin_transaction()
        for job in jobs:
            body = io.BytesIO()
            record = msgspec.to_builtins(summary(job or ""), builtin_types=[datetime])
            fastavro.schemaless_writer(body, schema.parsed, record)
            producer.produce(topic, header + body.getvalue() if job else b"junk", partition=0)
        producer.flush(30)
        (producer.commit_transaction if commit else producer.abort_transaction)(30)

    def reader(self, group="billing", **options):
        return read_summaries(group, follow=False, **self.arguments, **options)

    def unread(self):
        with self.reader(auto_commit=False) as reader:
            return [one.id for one in reader]
