"""What a check of the set-up reports."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from turnstream.errors import TurnstreamError

Status = Literal["ok", "warn", "fail"]
Verdict = tuple[Status, str]
"""`fail`: a worker would stop, or lose or miscount data. The text of any but `ok` says what to do."""


class Finding(Struct):
    status: Status
    check: str
    detail: str


def findings(check: str, verdicts: Iterable[Verdict]) -> Iterator[Finding]:
    """A check that raises has failed, and the checks after it still run."""
    try:
        for status, detail in verdicts:
            yield Finding(status, check, detail)
    except TurnstreamError as error:
        yield Finding("fail", check, str(error))
