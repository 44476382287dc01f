"""One model call, and what the reader of each model API must do to learn about it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from turnstream.model.events import FailureCause, ModelUsage
from turnstream.providers.batches import BatchResult, batch_result
from turnstream.providers.failures import cause_of_error, is_refusal
from turnstream.providers.fields import Fields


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
    # Earlier requests whose usage the SDK does not show: at least one, and at most this many.
    unseen: int = 0
    # The provider served nothing, so this is no call. `failure_cause` says why.
    refused: bool = False
    # The cost in the reply, and the provider whose way of stating a cost that is.
    stated_nano_usd: int | None = None
    stated_by: str | None = None
    # Gateways put their own estimates in the same place, and nothing in this reply rules that out.
    may_be_estimate: bool = False

    def stated_cost(self, provider: str | None) -> int | None:
        """In nano-dollars, if `provider` stated it. One that resells a model has prices of its own."""
        is_own = provider.lower() == self.stated_by if provider else not self.may_be_estimate
        return self.stated_nano_usd if is_own else None


class CallReader(ABC):
    """Learns about one call from its response, or from its stream a chunk at a time. Keeps no content."""

    # The provider has said that the call is over, so its usage is no partial figure.
    finished = False
    # No later record can belong to this call.
    closed = False
    # The provider is still working on it, and a later response under its id will have the usage.
    polled = False
    # The model wrote something, so a count of 0 is a placeholder.
    _has_text = False
    _was_fed = False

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

    def _so_far(self) -> ModelUsage | None:
        """What is certain while the call is unfinished."""
        return None

    @classmethod
    def accepts(cls, record: Fields) -> bool:
        if "custom_id" in record and (result := batch_result(record)):
            return bool(result.error) or cls.recognises(result.reply)
        return cls.recognises(record) or bool(record.get("error"))

    def starts_anew(self, record: Fields) -> bool:
        """Whether a stream that should be of one call goes on to another."""
        if "custom_id" in record or (self._has_other_id(record) and not self.adopts(record)):
            return True
        return not self.continues_with(record) or (self.finished and self.may_be_another(record))

    def feed(self, record: Fields) -> None:
        if "custom_id" in record and (result := batch_result(record)):
            self._read_batch_result(result)
            return
        self._read(record)
        if error := record.get("error"):
            self._fail(cause_of_error(error))
            # Within a stream, the same error comes after something was served.
            is_alone = not (self._was_fed or self._streaming or self._call.id or self._call.usage)
            self._call.refused = is_alone and is_refusal(error)
        self._was_fed = True

    def call(self) -> Call:
        """The call as it stands. One that was cut has no usage, only what was certain by then."""
        call = self._call
        if self.finished and (call.usage or not self._so_far()):
            return call
        cause = call.failure_cause or (None if self.finished else "incomplete")
        return replace(
            call,
            usage=None,
            failure_cause=cause,
            usage_at_least=self._so_far(),
            billed_units=None,
            stated_nano_usd=call.stated_nano_usd if self.finished else None,
        )

    def _read_batch_result(self, result: BatchResult) -> None:
        self._call.price_context = {"processing": "batch"}
        if result.error:
            self._fail(cause_of_error(result.error, result.status))
            self._call.refused = result.refused
        else:
            self._read(result.reply)
            self.closed = True

    def _has_other_id(self, record: Fields) -> bool:
        return self._call.id is not None and self.id_of(record) not in (None, self._call.id)

    def _fail(self, cause: FailureCause) -> None:
        self._call.failure_cause = cause
        self.closed = True
