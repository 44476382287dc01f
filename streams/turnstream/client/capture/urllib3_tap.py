"""The body of a urllib3 response, on which both requests and botocore are built."""

from collections.abc import Iterator
from ssl import SSLCertVerificationError
from typing import Any

from wrapt import ObjectProxy

from turnstream.client.capture.exchange import Exchange
from turnstream.providers.failures import linked

_NOT_CONNECTED = ("ConnectTimeoutError", "ProxyError", "LocationValueError")


class Tap(ObjectProxy):  # type: ignore[type-arg]
    """An `HTTPResponse` that shows the exchange what is read from it."""

    def __init__(self, raw: Any, exchange: Exchange) -> None:
        super().__init__(raw)
        self._self_exchange = exchange

    def stream(self, amt: int | None = 2**16, decode_content: bool | None = None) -> Iterator[bytes]:
        return self._shown(self.__wrapped__.stream(amt, decode_content=decode_content), decode_content)

    def read_chunked(self, amt: int | None = None, decode_content: bool | None = None) -> Iterator[bytes]:
        return self._shown(self.__wrapped__.read_chunked(amt, decode_content), decode_content)

    def __iter__(self) -> Iterator[bytes]:
        return self._shown(iter(self.__wrapped__), True)

    def read(self, amt: int | None = None, decode_content: bool | None = None, **options: Any) -> Any:
        data = self._read("read", amt, decode_content, options)
        if amt is None:
            self._self_exchange.end()
        return data

    def read1(self, amt: int | None = None, decode_content: bool | None = None) -> Any:
        return self._read("read1", amt, decode_content, {})

    def readinto(self, buffer: Any) -> Any:
        return type(self.__wrapped__).readinto(self, buffer)

    def readline(self, *size: int) -> Any:
        self._self_exchange.feed(line := self.__wrapped__.readline(*size), self.__wrapped__.decode_content)
        return line

    def close(self) -> None:
        self._self_exchange.close()
        self.__wrapped__.close()

    def __enter__(self) -> "Tap":
        self.__wrapped__.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(
        self, method: str, amt: int | None, decode_content: bool | None, options: dict[str, Any]
    ) -> Any:
        raw, exchange = self.__wrapped__, self._self_exchange
        try:
            data = getattr(raw, method)(amt, decode_content, **options)
        except BaseException as error:
            exchange.fail(error)
            raise
        exchange.feed(data, raw.decode_content if decode_content is None else decode_content)
        if amt != 0 and not data:
            exchange.end()
        return data

    def _shown(self, pieces: Iterator[bytes], is_decoded: bool | None) -> Iterator[bytes]:
        exchange = self._self_exchange
        try:
            for data in pieces:
                exchange.feed(data, bool(is_decoded))
                yield data
        except GeneratorExit:  # the caller may read on with another
            raise
        except BaseException as error:
            exchange.fail(error)
            raise
        exchange.end()


def is_not_connected(error: BaseException) -> bool:
    """Whether one of urllib3's errors, perhaps inside a client's own, says that no connection was made."""
    # Each client raises its own while it handles urllib3's, so the first of urllib3's is this request's.
    for one in linked(error) if isinstance(error, Exception) else ():
        if type(one).__module__.startswith("urllib3"):
            cause = one if type(one).__name__ != "MaxRetryError" else getattr(one, "reason", None)
            return any(kind.__name__ in _NOT_CONNECTED for kind in type(cause).__mro__) or _is_handshake(
                cause
            )
    return False


def _is_handshake(error: BaseException | None) -> bool:
    return error is not None and any(isinstance(one, SSLCertVerificationError) for one in error.args)
