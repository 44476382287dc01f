"""A turn's digests. The older ones are sealed in values that are written once, so that saving is cheap."""

from struct import iter_unpack

from turnstream.accounting import digests
from turnstream.accounting.state import Chunk, ClosedTurn, OpenTurn, Turns

CHUNK_BYTES = 64 * digests.SIZE
_KEPT_CHUNKS = 48_000  # about 50 MB
_DIGEST = f"{digests.SIZE}s"


def chunk_keys(turn_key: bytes, chunks: int) -> list[bytes]:
    return [_chunk_key(turn_key, number) for number in range(chunks)]


def _chunk_key(turn_key: bytes, number: int) -> bytes:
    return b"\xfe" + number.to_bytes(2) + turn_key  # a turn's key is UTF-8, which never holds 0xFE


def _file_away(buckets: dict[bytes, bytes], chunk: Chunk) -> None:
    """Each identity and its meaning go end to end, under its first byte: small, and quick to search."""
    pairs = zip(iter_unpack(_DIGEST, chunk.identities), iter_unpack(_DIGEST, chunk.meanings), strict=True)
    for (identity,), (meaning,) in pairs:
        buckets[identity[:1]] = buckets.get(identity[:1], b"") + (identity + meaning)


class Chunks:
    """Lives for one batch, and bounds how many digests that batch keeps in memory.

    Past the bound, a turn's chunks are read for each of its events, so the other turns keep theirs.
    """

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._room = _KEPT_CHUNKS
        self._closed: dict[bytes, Chunk] = {}

    def keep(self, key: bytes, turn: OpenTurn, identity: bytes, meaning: bytes) -> None:
        turn.identities += identity
        turn.meanings += meaning
        if len(turn.meanings) == CHUNK_BYTES:
            self._seal(key, turn)

    def _seal(self, key: bytes, turn: OpenTurn) -> None:
        chunk = self._turns.changes[_chunk_key(key, turn.chunks)] = Chunk(
            None, turn.identities, turn.meanings
        )
        if turn.sealed is not None:
            _file_away(turn.sealed, chunk)
        turn.chunks += 1
        turn.identities = turn.meanings = b""

    def meaning_of(self, key: bytes, turn: OpenTurn, identity: bytes) -> bytes | None:
        if (place := turn.identities.find(identity)) >= 0:
            return turn.meanings[place : place + digests.SIZE]
        if not turn.chunks:
            return None
        if turn.sealed is None:
            chunks = self._load(key, turn.chunks)
            if not self._keeps(chunks):
                return _search(chunks, identity)
            turn.sealed = {}
            for chunk in chunks:
                _file_away(turn.sealed, chunk)
        bucket = turn.sealed.get(identity[:1], b"")
        place = bucket.find(identity)
        return None if place < 0 else bucket[place + digests.SIZE : place + 2 * digests.SIZE]

    def of_closed(self, key: bytes, turn: ClosedTurn) -> Chunk:
        """All its chunks as one."""
        if (whole := self._closed.get(key)) is None:
            chunks = self._load(key, turn.chunks)
            identities = b"".join([chunk.identities for chunk in chunks])
            whole = Chunk(None, identities, b"".join([chunk.meanings for chunk in chunks]))
            if chunks and self._keeps(chunks):
                self._closed[key] = whole
        return whole

    def _load(self, key: bytes, chunks: int) -> list[Chunk]:
        # What is no chunk is a read that failed, and then the table commits nothing.
        return [one for one in map(self._turns.load, chunk_keys(key, chunks)) if isinstance(one, Chunk)]

    def _keeps(self, chunks: list[Chunk]) -> bool:
        self._room -= len(chunks)
        return self._room >= 0


def _search(chunks: list[Chunk], identity: bytes) -> bytes | None:
    for chunk in chunks:
        if (place := chunk.identities.find(identity)) >= 0:
            return chunk.meanings[place : place + digests.SIZE]
    return None
