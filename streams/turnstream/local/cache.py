"""The user's cache folder, in which each thing is installed once."""

import shutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_dir

from turnstream.errors import TurnstreamError


def cache_folder() -> Path:
    return Path(user_cache_dir("turnstream"))


def installed(name: str, what: str, install: Callable[[Path], None]) -> Path:
    """Return the cache's folder `name`, which `install` fills unless an earlier call completed it."""
    folder = cache_folder() / name
    # A marker rather than a rename, because a conda environment has its own path written into it.
    complete = folder / ".complete"
    if complete.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Folders of one kind share their downloads, and so one lock.
        with _acquire(FileLock(folder.parent / ".lock")):
            if not complete.exists():
                print(f"Installing {what} into {folder} (first use only)", file=sys.stderr, flush=True)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                install(folder)
                complete.touch()
    except OSError as error:
        raise TurnstreamError(
            f"Cannot install {what}: {error}; set XDG_CACHE_HOME to a writable folder with free space."
        ) from error
    return folder


def _acquire(lock: FileLock) -> AbstractContextManager[object]:
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        print("Waiting for another installation to finish", file=sys.stderr, flush=True)
        return lock.acquire()
