"""One model call, and what the reader of each model API must do to learn about it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec import Struct

from turnstream.model.events import FailureCause, ModelUsage, Observation
from turnstream.providers.failures import cause_of_error
from turnstream.providers.fields import NOTHING, Fields, total


class Call(Struct):
    """What a response says about its call. `passes` are side calls that `usage` leaves out."""

    id: str | None = None
    model: str | None = None
    service_tier: str | None = None
    finish_reason: str | None = None
    usage: ModelUsage | None = None
    failure_cause: FailureCause | None = None
    cache_write_1h_input_tokens: int | None = None
    multi_pass: bool = False
    created: object = None
    passes: Sequence["Call"] = ()
    # What is certain of a call that has no `usage`.
    usage_at_least: ModelUsage | None = None
    # Never read from a reply: whoever knows the host sets it.
    provider: str | None = None
    price_context: dict[str, str] | None = None
    billed_units: dict[str, int] | None = None
    # How many requests the SDK made before this one without showing their usage.
    unseen: int = 0
    # The provider served nothing, so this is no call. `failure_cause` says why.
    refused: bool = False

    def observations(self, id: str, sequence: int, given: Fields = NOTHING) -> list[Observation]:
        """The call's own, which takes the `given` fields, and then one for each pass."""
        own = Observation(  # by position, which is quicker on the Emitter's hot path
            id,
            "per_call",
            sequence,
            self.model,
            self.service_tier,
            self.finish_reason,
            self.usage,
            self.failure_cause,
            self.cache_write_1h_input_tokens,
            None,
            self.multi_pass,
        )
        for field in given:
            setattr(own, field, given[field])
        found = [own]
        for side in self.passes:
            shared = {
                "auxiliary": True,
                "model": side.model or own.model,
                "service_tier": own.service_tier,
            }
            found += side.observations(f"{made_up_id(sequence)}.{len(found)}", sequence, shared)
        return found


def made_up_id(sequence: int) -> str:
    """For a call whose provider gave no id, or gave one that another call has."""
    return f"call#{sequence}"


def usage_from_parts(
    fresh: int | None, output: int | None, read: int | None, write: int | None, reasoning: int | None = None
) -> ModelUsage | None:
    """For providers that count cached input apart: the input includes it wherever the parts are known."""
    if fresh is None and output is None and read is None and write is None:
        return None
    whole = total(fresh, read, write)
    return ModelUsage(whole is not None, fresh if whole is None else whole, output, read, write, reasoning)


class CallReader(ABC):
    """Learns about one call from its response, or from its stream a chunk at a time. Keeps no content."""

    # The provider has said that the call is over, so its usage is no partial figure.
    finished = False
    # No later record can belong to this call.
    closed = False
    # The provider is still working on it, and a later response under its id will have the usage.
    polled = False

    def __init__(self, streaming: bool = False) -> None:
        self._streaming = streaming
        self._call = Call()

    @staticmethod
    @abstractmethod
    def recognises(record: Fields) -> bool:
        """Whether this is a response or a chunk of this format, rather than of another."""

    @staticmethod
    def is_filler(record: Fields) -> bool:
        """Whether this record can stand between streams without being a call."""
        return False

    def adopts(self, record: Fields) -> bool:
        """Whether a record under an id that no call has is part of this stream all the same."""
        return False

    def needs(self, data: bytes) -> bool:
        """Whether a stream's next event, still as JSON, could change the call. If not, it can be skipped."""
        return True

    @staticmethod
    @abstractmethod
    def id_of(record: Fields) -> str | None: ...

    @abstractmethod
    def continues_with(self, record: Fields) -> bool:
        """Whether a file's record, whose id does not say otherwise, is part of this call."""

    def may_be_another(self, record: Fields) -> bool:
        """Whether a record that this call continues with could as well be a call of its own."""
        return False

    @abstractmethod
    def _read(self, record: Fields) -> None: ...

    @classmethod
    def accepts(cls, record: Fields) -> bool:
        return cls.recognises(record) or bool(record.get("error"))

    def starts_anew(self, record: Fields) -> bool:
        """Whether a stream that should be of one call goes on to another."""
        id = self.id_of(record)
        if id and self._call.id and id != self._call.id:
            return True
        return not self.continues_with(record) or (self.finished and self.may_be_another(record))

    def feed(self, record: Fields) -> None:
        self._read(record)
        if error := record.get("error"):
            self._fail(cause_of_error(error))

    def call(self) -> Call:
        """The call as it stands. One that was cut has no usage."""
        call = self._call
        if self.finished:
            return call
        cause = call.failure_cause or "incomplete"
        return Call(
            call.id, call.model, call.service_tier, call.finish_reason, None, cause, created=call.created
        )

    def _fail(self, cause: FailureCause) -> None:
        self._call.failure_cause = cause
        self.closed = True
