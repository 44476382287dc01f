"""What the reader of an agent SDK must do. Such an SDK runs whole turns, and reports snapshots of them."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from turnstream.model.events import ModelUsage, Observation, Outcome
from turnstream.model.limits import MAX_COUNT
from turnstream.providers.fields import Fields, name

K = TypeVar("K")
V = TypeVar("V")


class TurnKey(NamedTuple):
    session_id: str
    turn_id: str

    @property
    def job_id(self) -> str:
        joined = f"{self.session_id}:{self.turn_id}"
        if fitting := name(joined):
            return fitting
        from hashlib import sha256  # slow to import

        return sha256(joined.encode()).hexdigest()

    @property
    def envelope(self) -> dict[str, object]:
        return {"runtime_job_id": self.job_id, **self._asdict(), "generation": 0}


Report = tuple[TurnKey, Observation | Outcome]
Counts = tuple[int | None, ...]


def growth(later: Counts, earlier: Counts) -> Counts | None:
    """Of a running total. None if any count went down, as when the total is reset."""
    rest: list[int | None] = []
    for a, b in zip(later, earlier):  # noqa: B905 - the keyword would double its cost
        if a is None or b is None:
            rest.append(None)
        elif a < b:
            return None
        else:
            rest.append(a - b)
    return tuple(rest)


def bound_on_calls(turn_id: str, model: str, provider: str | None, usage: ModelUsage) -> Observation | None:
    """What a turn's calls to one model certainly used. It is priced, and enters lower bounds.

    Its turn must have a snapshot too, which keeps it from having a total.
    """
    if max(usage.input_tokens or 0, usage.output_tokens or 0) > MAX_COUNT:
        return None
    return Observation(
        TurnKey(turn_id, model).job_id,
        model=model,
        # The input's parts are those of these very calls, which makes the bound on their cost a close one.
        usage=replace(usage, output_tokens=None, reasoning_output_tokens=None),
        auxiliary=True,
        multi_pass=True,
        usage_at_least=usage,
        provider=provider,
    )


class Recent(OrderedDict[K, V]):
    """Forgets what was set longest ago, so that memory does not follow the length of the input."""

    LIMIT = 10_000

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        self.move_to_end(key)
        if len(self) > self.LIMIT:
            self.popitem(last=False)


class AgentReader(ABC):
    """Follows any number of sessions through their messages. Keeps no content."""

    @staticmethod
    @abstractmethod
    def recognises(record: Fields) -> bool: ...

    @abstractmethod
    def feed(self, message: object) -> Iterator[Report]:
        """Raises `Unreadable` for a message that matters and lacks what it needs."""

    def missed(self) -> None:  # noqa: B027
        """Told that a message could not be read."""

    def finish(self) -> Iterator[Report]:
        """What was held back for a message that never came."""
        return iter(())
