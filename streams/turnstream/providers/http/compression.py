"""Undoes a reply's `Content-Encoding`, for a hook that sees it before the client has."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import Any

Inflate = Callable[[bytes], Iterable[bytes]]

_PIECE_BYTES = 1 << 18


def inflater(encoding: str) -> Inflate:
    match encoding:
        case "gzip" | "x-gzip" | "deflate":
            return _zlib_inflater()
        case "br":
            brotli = _installed("brotli", "brotlicffi").Decompressor()
            return lambda data: [brotli.process(data)]
        case "zstd":
            zstd = _installed("compression.zstd", "backports.zstd", "zstandard").ZstdDecompressor()
            stream = zstd.decompressobj() if hasattr(zstd, "decompressobj") else zstd
            return lambda data: [stream.decompress(data)]
    raise ValueError("unknown encoding")


def _zlib_inflater() -> Inflate:
    stream = None

    def inflate(data: bytes) -> Iterator[bytes]:
        nonlocal stream
        if stream is None:  # some servers send `deflate` bare, and the clients take that
            has_header = data[0] == 0x1F or data[0] & 0x0F == zlib.DEFLATED
            stream = zlib.decompressobj(zlib.MAX_WBITS | 32 if has_header else -zlib.MAX_WBITS)
        while piece := stream.decompress(data, _PIECE_BYTES):
            yield piece
            data = stream.unconsumed_tail

    return inflate


def _installed(*names: str) -> Any:
    """A client asks for an encoding only if it has one of the libraries for it."""
    for name in names[:-1]:
        try:
            return import_module(name)
        except ImportError:
            continue
    return import_module(names[-1])
