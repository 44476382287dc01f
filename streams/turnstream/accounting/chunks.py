"""A long turn's older digests, sealed in values that are written once, so that saving it stays cheap."""

from collections.abc import Iterator
from struct import unpack

from turnstream.accounting import digests
from turnstream.accounting.state import Chunk, ClosedTurn, OpenTurn, SealedDigests, Turns

CHUNK_BYTES = 64 * digests.SIZE
_LOADED_DIGESTS = 400_000  # about 50 MB


def chunk_keys(turn_key: bytes, chunks: int) -> list[bytes]:
    return [_chunk_key(turn_key, number) for number in range(chunks)]


def _chunk_key(turn_key: bytes, number: int) -> bytes:
    return b"\xfe" + number.to_bytes(2) + turn_key  # a turn's key is UTF-8, which never holds 0xFE


def _pairs(chunk: Chunk) -> Iterator[tuple[bytes, bytes]]:
    layout = f"{digests.SIZE}s" * (len(chunk.meanings) // digests.SIZE)
    return zip(unpack(layout, chunk.identities), unpack(layout, chunk.meanings), strict=True)


class Chunks:
    """Lives for one batch, and bounds how many digests that batch brings into memory."""

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._loaded = 0
        self._open: list[OpenTurn] = []
        self._closed: dict[bytes, set[bytes]] = {}

    def seal(self, key: bytes, turn: OpenTurn) -> None:
        chunk = self._turns.changes[_chunk_key(key, turn.chunks)] = Chunk(
            None, turn.identities, turn.meanings
        )
        if turn.sealed:
            turn.sealed.meanings.update(_pairs(chunk))
        turn.chunks += 1
        turn.identities = turn.meanings = b""

    def meaning_of(self, key: bytes, turn: OpenTurn, identity: bytes) -> bytes | None:
        if turn.sealed is None:
            turn.sealed = SealedDigests(self._load(key, turn.chunks))
            self._open.append(turn)
        return turn.sealed.meanings.get(identity)

    def hold(self, key: bytes, turn: ClosedTurn, meaning: bytes) -> bool:
        if key not in self._closed:
            self._closed[key] = set(self._load(key, turn.chunks).values())
        return meaning in self._closed[key]

    def _load(self, key: bytes, chunks: int) -> dict[bytes, bytes]:
        if self._loaded > _LOADED_DIGESTS:
            while self._open:
                self._open.pop().sealed = None
            self._closed.clear()
            self._loaded = 0
        meanings: dict[bytes, bytes] = {}
        for chunk in map(self._turns.load, chunk_keys(key, chunks)):
            if isinstance(chunk, Chunk):  # else the read failed, and the table commits nothing
                meanings.update(_pairs(chunk))
        self._loaded += len(meanings)
        return meanings
