"""A model request and the skeleton of its reply, read as capture reads them, to the call's observations."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from turnstream.model.events import Envelope, Event, FailureCause, ObservationEvent, OutcomeEvent
from turnstream.model.limits import Count, Id, Name
from turnstream.providers.calls import Call
from turnstream.providers.failures import cause_of_error
from turnstream.providers.http.endpoints import Endpoint, endpoint_at
from turnstream.providers.http.refusals import is_refusal
from turnstream.providers.http.replies import Reply
from turnstream.providers.http.requests import ModelRequest, read_request
from turnstream.providers.http.unread import is_free, is_model_host
from turnstream.recording.recorder import Recorder
from turnstream.recording.slots import Request, Slot

_UNREAD = "a paid endpoint's usage cannot be read, so its turn has no total"
_NO_USAGE = "a reply has no usage, so its turn has no total; a chat stream needs stream_options.include_usage"

_OF_THE_TURN = [key for key in Envelope.__struct_fields__ if key != "occurred_at"]

_encode = msgspec.json.Encoder().encode


class PostedReply(Envelope, kw_only=True):
    """One item of `POST /v1/replies`. `providers/http/skeletons.py` says what a skeleton is."""

    id: Id
    sequence: Count
    url: Annotated[str, Meta(max_length=4096)]
    request: Raw
    # What the request's skeleton lacks of its conversation.
    omitted_messages: int = 0
    omitted_bytes: int = 0
    # In place of the host's.
    provider: Name | None = None
    context_windows: dict[Name, Count] = {}  # noqa: RUF012 - a Struct copies it
    # None if no answer came.
    status: int | None = None
    headers: dict[Name, Name] = {}  # noqa: RUF012
    # How the body began, and its records. None if there was no body.
    framing: Literal["object", "array", "events"] | None = None
    records: list[Any] = []  # noqa: RUF012
    # Why the body did not come to its end.
    cut_by: FailureCause | None = None
    # The turn's outcome was sent before this request.
    is_late: bool = False


class ReplyReceipt(Struct, omit_defaults=True):
    """What the client needs to know of a reply, to end its turn."""

    # None if calls may be missing.
    observations: int | None
    tokens: int
    failure_cause: str | None = None
    # A turn whose last reply this is has failed.
    fails_turn: bool = False
    warning: str | None = None


def read_posted(posted: PostedReply) -> tuple[list[Event], ReplyReceipt]:
    """The same item always gives the same events, so a resend counts once."""
    endpoint = endpoint_at(posted.url)
    request = endpoint and read_request(endpoint, {}, bytes(posted.request))
    if not (endpoint and request):
        may_be_paid = (posted.provider or is_model_host(posted.url)) and not is_free(posted.url)
        return [], ReplyReceipt(None, 0, warning=_UNREAD) if may_be_paid else ReplyReceipt(0, 0)
    is_read = request.format and posted.status and posted.status < 300
    return record(posted, endpoint, request, _replayed(posted, request) if is_read else None)


def record(
    posted: PostedReply, endpoint: Endpoint, request: ModelRequest, reply: Reply | None
) -> tuple[list[Event], ReplyReceipt]:
    """`reply` has been read, if it is a successful one of a known format."""
    call, is_reply, warning = _call_of(posted, request, reply, endpoint.provider is not None)
    recorder = Recorder({key: getattr(posted, key) for key in _OF_THE_TURN}, posted.context_windows)
    facts = Request.of(endpoint, request)
    facts.provider = posted.provider or facts.provider
    facts.model_messages = request.messages and request.messages + posted.omitted_messages
    facts.model_messages_bytes = request.messages_bytes and request.messages_bytes + posted.omitted_bytes
    if posted.is_late:
        recorder.end()
    recorder.begin(slot := Slot({}, requested=facts))
    recorder.finish(slot, call, posted.occurred_at, is_reply)
    recorder.end()
    events = recorder.take_events()
    [outcome] = [one.outcome for one in events if isinstance(one, OutcomeEvent)]
    observed = [one for one in events if isinstance(one, ObservationEvent)]
    for number, event in enumerate(observed):
        event.observation.id = f"{posted.id}.{number}" if number else posted.id
        event.observation.sequence = posted.sequence
    tokens = sum(map(_tokens_of, (call, *call.passes)))
    fails_turn = outcome.status == "failed" and not call.refused
    return [*observed], ReplyReceipt(
        outcome.observation_count, tokens, call.failure_cause, fails_turn, warning
    )


def _call_of(
    posted: PostedReply, request: ModelRequest, reply: Reply | None, is_own_host: bool
) -> tuple[Call, bool, str | None]:
    """The call, whether the provider ended it, and what to warn of."""
    if (status := posted.status) is None:
        return Call(failure_cause=posted.cut_by), False, None
    if status >= 400:
        cause = cause_of_error(posted.records[0] if posted.records else None, status)
        return Call(failure_cause=cause, refused=is_refusal(status, is_own_host)), False, None
    if status >= 300:
        return Call(refused=True), False, None
    if reply is None:
        return Call(), False, _UNREAD
    if not (reply.is_recognised or posted.cut_by or (request.is_certain and reply.may_lack_counts)):
        if request.is_certain:
            return Call(), False, f"a reply is not in the {request.format} format, so its turn has no total"
        return Call(refused=True), False, None  # it was another kind of API
    if (reader := reply.reader) is None:
        return Call(failure_cause=posted.cut_by), False, None
    call = reader.call()
    if reader.polled:
        return replace(call, failure_cause=None), False, "a background response leaves its turn with no total"
    if posted.cut_by and not reader.finished and call.failure_cause == "incomplete":
        call = replace(call, failure_cause=posted.cut_by)
    lacks_usage = reader.finished and call.usage is None and call.failure_cause is None
    return call, reader.finished, _NO_USAGE if lacks_usage else None


def _replayed(posted: PostedReply, request: ModelRequest) -> Reply:
    """Puts the records back into bytes, which is how capture gets them."""
    reply = Reply(request, request.format or "", posted.headers)
    if posted.framing == "events":
        reply.feed(b":\n\n")
        any(reply.feed(b"data: %s\n\n" % _encode(record)) for record in posted.records)
    elif posted.framing == "array":
        reply.feed(_encode(posted.records))
    elif posted.framing == "object":
        reply.feed(_encode(posted.records[0]) if posted.records else b"{")
    reply.end()
    return reply


def _tokens_of(call: Call) -> int:
    """Input with the cache, and output, as far as they are known."""
    if (usage := call.usage or call.usage_at_least) is None:
        return 0
    cache = (usage.cache_read_input_tokens or 0) + (usage.cache_write_input_tokens or 0)
    return (
        (usage.input_tokens or 0) + (usage.output_tokens or 0) + cache * (usage.input_includes_cache is False)
    )
