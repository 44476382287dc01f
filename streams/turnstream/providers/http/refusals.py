"""Requests that the provider never served, and which are therefore no calls."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from turnstream.providers import failures
from turnstream.providers.calls import Call
from turnstream.providers.fields import count, fields
from turnstream.providers.hosts import provider_at

_UNAVAILABLE = 503
_FIRST_ERROR = 400
_MOST_WRAPPED = 16
# Of Python, httpx, aiohttp, urllib3, requests and botocore. By name, nothing need be imported here.
_NEVER_CONNECTED = frozenset(
    {"ConnectError", "ConnectTimeout", "PoolTimeout", "ClientConnectorError", "ConnectionTimeoutError"}
    | {"NewConnectionError", "ConnectTimeoutError", "EndpointConnectionError"}
    | {"ConnectionRefusedError", "gaierror"}
    | {"LimitExceeded"}  # our own, raised in place of a request
)


def is_refusal(status: int, own_host: bool) -> bool:
    """A proxy may answer 503 after the provider has served the request."""
    return failures.is_refusal(None, status) or (status == _UNAVAILABLE and own_host)


def call_of(error: BaseException) -> Call:
    """What an exception from an SDK says of its request."""
    return Call(failure_cause=failures.failure_cause(error), refused=was_refused(error))


def was_refused(error: BaseException) -> bool:
    for one in _wrapped(error):
        if any(kind.__name__ in _NEVER_CONNECTED for kind in type(one).__mro__):
            return True
        with suppress(Exception):  # any attribute may be a property that raises
            if failures.provider_cause(one) and (status := _status(one)):
                return is_refusal(status, status == _UNAVAILABLE and _is_from_own_host(one))
    return False


def _wrapped(error: BaseException) -> Iterator[BaseException]:
    """Not the errors that were being handled when it was raised: a retry has the first attempt's there."""
    inner: Any = error
    for _ in range(_MOST_WRAPPED):
        if not isinstance(inner, BaseException):
            return
        yield inner
        held = (inner.__cause__, *inner.args[:1], vars(inner).get("reason"))
        inner = next((one for one in held if isinstance(one, BaseException)), None)


def _status(error: BaseException) -> int | None:
    response = fields(getattr(error, "response", None))
    stated = [getattr(error, name, None) for name in ("status_code", "code", "status")]
    stated += [response.get("status_code"), fields(response.get("ResponseMetadata")).get("HTTPStatusCode")]
    return next((status for status in map(count, stated) if status and status >= _FIRST_ERROR), None)


def _is_from_own_host(error: Any) -> bool:
    return provider_at(str(error.response.url).partition("?")[0]) is not None
