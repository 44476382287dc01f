"""One request and its reply, as one hook sees them. No fault in here reaches the application."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, Self

from turnstream.client.capture import calls
from turnstream.client.signals import raise_if_from_handler
from turnstream.client.turns.limits import LimitExceeded
from turnstream.model.events import FailureCause
from turnstream.providers.failures import cause_of_error
from turnstream.providers.http import unread
from turnstream.providers.http.compression import Inflate, inflater
from turnstream.providers.http.endpoints import endpoint_at, polls_a_response
from turnstream.providers.http.framing import WholeJson
from turnstream.providers.http.refusals import is_refusal
from turnstream.providers.http.replies import Reply
from turnstream.providers.http.requests import LongBody, ModelRequest, read_request
from turnstream.providers.openai_responses import OpenAIResponses
from turnstream.recording.slots import Request

# A request's URL, its headers, and its body unless that is sent as a stream.
Described = tuple[str, Mapping[str, Any], object]

_SENDING: ContextVar["Exchange | None"] = ContextVar("turnstream_sending", default=None)


class Exchange:
    """A hook sends the request inside `with exchange:`. Then, if `is_open`, it calls `answered`, `feed` for
    each piece of the body that the caller reads, and `end`, `close` or `fail`.

    Hooks nest, as when httpx sends through aiohttp. The one nearest the wire takes the call over, because
    only it sees each attempt that a retrying transport makes.
    """

    _reply: Reply | None = None
    # The reply again, once the call has its reader, and so a piece needs nothing else.
    _begun: Reply | None = None
    _error_body: WholeJson | None = None
    _inflate: Inflate | None = None
    _status = 0
    _encoding = ""
    _bytes_left: int | None = None
    # What was sent, while a hook further in may yet see the same.
    _sent: tuple[str, object] | None = None

    def __init__(self, call: calls.CapturedCall | None, request: ModelRequest, is_own_host: bool) -> None:
        self._call, self._request, self._is_own_host = call, request, is_own_host

    @property
    def is_open(self) -> bool:
        return self._call is not None

    def __enter__(self) -> Self:
        self._outer = _SENDING.get()
        _SENDING.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._sent = None
        if _SENDING.get() is self:  # an abandoned coroutine is closed in another context
            _SENDING.set(self._outer)

    def answered(self, status: int, headers: Mapping[str, str]) -> bool:
        """Says whether it is still open."""
        if (call := self._call) is None:
            return False
        try:
            self._status = status
            # A redirect serves nothing, and the request that follows it is seen too.
            if status >= 300 and (status < 400 or is_refusal(status, self._is_own_host)):
                self.refuse()
                return False
            if encoding := headers.get("content-encoding"):
                self._encoding = encoding.strip().lower().replace("identity", "")
            if not self._encoding and (length := headers.get("content-length", "")).isdigit():
                self._bytes_left = int(length)
            if status >= 400:
                self._error_body = WholeJson(bool)
            elif self._request.format:
                self._reply = Reply(self._request, self._request.format, headers)
            else:
                self._settle(call.finished)
        except Exception as fault:
            self.give_up(fault)
        return self._call is not None

    def feed(self, data: bytes, is_decoded: bool = False) -> None:
        if self._call is None or not data:
            return
        try:
            if self._encoding and not is_decoded:
                self._inflate = self._inflate or inflater(self._encoding)
                is_over = any(map(self._take, self._inflate(data)))
            elif begun := self._begun:
                is_over = begun.feed(data)
            else:
                is_over = self._take(data)
        except Exception as fault:
            self.give_up(fault)
            return
        if self._bytes_left is not None:
            self._bytes_left -= len(data)
        if is_over or self._bytes_left == 0:
            self.end()

    def _take(self, data: bytes) -> bool:
        if (reply := self._reply) and (call := self._call):
            is_over = reply.feed(data)
            if reply.reader and not self._begun:
                self._begun = reply
                call.read_by(reply.reader)
            return is_over
        return bool(self._error_body and self._error_body.feed(data))

    def close(self) -> None:
        """The caller reads no further."""
        if self._call:
            self.end(is_whole=False)

    def end(self, is_whole: bool = True) -> None:
        """The body has been fed."""
        if (call := self._call) is None:
            return
        try:
            if (reply := self._reply) is None:
                self._settle(call.failed, self._cause())
                return
            reply.end()
            if reply.is_recognised or not is_whole or (self._request.is_certain and reply.may_lack_counts):
                self._settle(call.finished)
            elif self._request.is_certain:
                self._settle(call.unreadable, f"a reply is not in the {self._request.format} format")
            else:
                self.refuse()  # it was another kind of API
        except Exception as fault:
            self.give_up(fault)

    def _cause(self) -> FailureCause:
        records = self._error_body and self._error_body.end()
        return cause_of_error(records[0] if records else None, self._status)

    def fail(self, error: BaseException) -> None:
        if self._error_body or isinstance(error, GeneratorExit):
            self.close()
        elif call := self._call:
            self._settle(call.failed, error)

    def refuse(self) -> None:
        """Nothing was served."""
        if call := self._call:
            self._settle(call.refused)

    def give_up(self, fault: Exception) -> None:
        """Names only the fault's type: its message could quote the reply."""
        if call := self._call:
            self._settle(call.unreadable, f"capture could not read a reply ({type(fault).__name__})")
        raise_if_from_handler(fault)

    def _settle(self, how: Callable[..., None], *details: object) -> None:
        self._call = self._reply = self._begun = self._error_body = self._inflate = self._sent = None
        try:
            how(*details)
        except Exception as fault:  # the call stays open, and so gets null usage
            raise_if_from_handler(fault)


def begin(
    method: str | None,
    describe: Callable[[Any], Described],
    request: object,
    unread_client: str | None = None,
) -> Exchange | None:
    """Counts a request that is about to be sent. None if it is no model's, or nobody is counting.

    The hook of an `unread_client` will not see the reply. Raises `LimitExceeded` if it must not be sent.
    """
    if not calls.wanted():
        return None
    try:
        if method == "POST":
            if unread_client and _SENDING.get():  # a hook further out has it
                return None
            return _begin_call(*describe(request), unread_client)
        if method == "GET" and not unread_client and polls_a_response(describe(request)[0].partition("?")[0]):
            return _begin_poll()
    except LimitExceeded:
        raise
    except Exception as fault:
        raise_if_from_handler(fault)
        if method == "POST":
            calls.doubt(f"capture could not read a request ({type(fault).__name__})")
    return None


def _begin_call(
    url: str, headers: Mapping[str, Any], given: object, unread_client: str | None
) -> Exchange | None:
    endpoint = endpoint_at(url := url.partition("?")[0])
    if endpoint is None and not _is_doubtful(url):
        return None
    body = given if type(given) is bytes or type(given) is LongBody else _as_bytes(given)
    outer = _SENDING.get()
    if outer and outer._sent and outer._sent[0] == url and body in (None, outer._sent[1]):
        exchange = Exchange(outer._call, outer._request, outer._is_own_host)
        outer._call = outer._sent = None
    else:
        request = endpoint and read_request(endpoint, headers, body)
        if not (request or _is_doubtful(url)):
            return None
        if outer and outer._sent:  # a transport has rewritten it
            outer._sent = None
            outer.refuse()
        if endpoint and request and not unread_client:
            # The reply will show how it is to be read.
            call = calls.begin(Request.of(endpoint, request), None)
            exchange = Exchange(call, request, endpoint.provider is not None)
        else:
            model = request.model if request else None
            calls.note_unread(sign := calls.sign_of(unread_client or "an API of its provider's", model))
            exchange = Exchange(
                calls.CapturedCall(None, [], [], sign), ModelRequest(None, None, False, {}), False
            )
    exchange._sent = (url, body)
    return exchange


def _is_doubtful(url: str) -> bool:
    """On a model's host, every POST may be paid for unless it is known to be free."""
    return (unread.is_model_host(url) or calls.is_named_host(unread.host_of(url))) and not unread.is_free(url)


def _as_bytes(body: object) -> bytes | None:
    if isinstance(body, str):
        return body.encode(errors="replace")
    return bytes(body) if isinstance(body, bytes | bytearray | memoryview) else None


def _begin_poll() -> Exchange | None:
    request = ModelRequest("openai-responses", None, False, {})
    call = calls.begin_poll(OpenAIResponses())
    return Exchange(call, request, False) if call else None
