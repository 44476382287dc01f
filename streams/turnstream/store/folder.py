"""The store's corner of the data folder. One process at a time has it; `report` asks a `serve` that does."""

import os

import msgspec
from filelock import FileLock, Timeout

from turnstream.errors import TurnstreamError
from turnstream.settings import Settings


class ServeAddress(msgspec.Struct):
    """Where the `serve` that has the store takes questions from this machine, and its password."""

    port: int
    password: str


class StoreFolder:
    def __init__(self, settings: Settings) -> None:
        self._folder = settings.data_dir / f"{settings.store_group}.usage"
        self._lock = FileLock(self._folder / "lock", thread_local=False)
        self._address_file = self._folder / "door"  # a `serve` of another version must be found too
        self.store = self._folder / "duckdb"

    def take(self) -> bool:
        """Whether it is now this process's, until `close` or the process's end."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._lock.acquire(timeout=0)
            self._address_file.unlink(missing_ok=True)
        except Timeout:
            return False
        except OSError as error:
            raise TurnstreamError(
                f"cannot use TURNSTREAM_DATA_DIR {self._folder.parent}: {error.strerror}"
            ) from None
        return True

    def keep(self, address: ServeAddress) -> None:
        """Shows the address, and takes the folder anew if it was deleted."""
        if self._address_file.exists():
            return
        self._lock.release(force=True)
        if self.take():
            draft = self._address_file.with_suffix(".new")
            with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(msgspec.json.encode(address))
            draft.replace(self._address_file)

    def address(self) -> ServeAddress | None:
        try:
            return msgspec.json.decode(self._address_file.read_bytes(), type=ServeAddress)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def close(self) -> None:
        self._address_file.unlink(missing_ok=True)
        self._lock.release()
