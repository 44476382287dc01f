"""What is learnt about a turn after it has closed. The Avro schema says what each field means."""

from datetime import datetime
from typing import Generic, Literal

from msgspec import Struct

from turnstream.model.lines import Line, Time

RevisionKind = Literal["late_call", "repriced", "lost_input", "other"]


class Revision(Struct, Generic[Time], gc=False, kw_only=True):
    """A `late_call` adds its `lines` to the turn. A `repriced` replaces all the lines of its target.

    A `lost_input` has no turn and no target: any turn from before `revised_at` may be missing.
    """

    schema_version: int = 1
    id: str
    kind: RevisionKind
    runtime_job_id: str
    target: str
    """The id of the summary or, for `repriced`, of the summary or the late call."""
    number: int = 0
    """Of the `repriced` revisions of one target, from 1. The highest wins."""
    occurred_at: Time | None = None
    """When the late call was made."""
    revised_at: Time | None = None
    lines: list[Line[Time]] = []
    old_lines: list[Line[Time]] = []
    """What a `repriced` replaces, in the same order."""
    price_table: str | None = None


TurnRevision = Revision[datetime]


def summary_id(job_id: str) -> str:
    return job_id + "/turn-usage"


def late_call_id(job_id: str, observation_id: str) -> str:
    return f"{job_id}/late/{observation_id}"


def lost_input(topic: str, partition: int, first_offset: int, now: int) -> Revision[int]:
    id = f"lost-input/{topic}/{partition}/{first_offset}/{now}"
    return Revision(id=id, kind="lost_input", runtime_job_id="", target="", revised_at=now)


def repriced_id(target: str, number: int) -> str:
    return f"{target}/repriced/{number}"
