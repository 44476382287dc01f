"""A group member's own corner of the data folder."""

import uuid
from pathlib import Path

from filelock import FileLock, Timeout

from turnstream.errors import TurnstreamError


class MemberFolder:
    """Locked while the process lives. Its id lets a restart take its seat and end its old transaction."""

    def __init__(self, data_dir: Path, group: str) -> None:
        self.path = data_dir / f"{group}.member"
        self._lock = FileLock(self.path / "lock", thread_local=False)
        self._id_file = self.path / "id"
        try:
            self.path.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._lock.acquire(timeout=0)
            try:
                self.member_id = uuid.UUID(self._id_file.read_text()).hex
            except (FileNotFoundError, ValueError):
                self.renew_id()
        except Timeout:
            raise TurnstreamError(
                f"another worker is using {data_dir}; give each its own TURNSTREAM_DATA_DIR"
            ) from None
        except OSError as error:
            raise TurnstreamError(f"cannot use TURNSTREAM_DATA_DIR {data_dir}: {error.strerror}") from None

    def renew_id(self) -> None:
        self.member_id = uuid.uuid4().hex
        self._id_file.write_text(self.member_id)
