"""Which files to read: those that a user named, those in their folders, or those in an agent's usual ones."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from turnstream.errors import TurnstreamError
from turnstream.files.inputs import InputFile, ProblemListener

LOG_FORMATS = ("claude-code", "codex")

_JSON = "json|jsonl|ndjson"
_EXTENSIONS = {"claude-code": "jsonl", "otlp": f"{_JSON}|pb|binpb"}
# As logrotate leaves a file: events.jsonl.1, or events.jsonl-20260601.gz.
_ROTATED = r"([.-]\d[\d_-]*)?(\.(gz|zst))?"
# Records, or gzip, zstd, bzip2, xz or zip.
_MAY_HOLD_RECORDS = re.compile(
    rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"|data: ?\{|\x1f\x8b|\x28\xb5\x2f\xfd|BZh|\xfd7zXZ|PK\x03\x04'
)


def usual_folders(format: str) -> list[Path]:
    """Where the agent keeps its logs on this machine. They need not exist."""
    home, variable = Path.home(), os.environ.get
    if format == "claude-code":
        configuration = Path(variable("XDG_CONFIG_HOME") or home / ".config")
        chosen = variable("CLAUDE_CONFIG_DIR")
        roots = [Path(chosen)] if chosen else [home / ".claude", configuration / "claude"]
        return [root / "projects" for root in roots]
    if format == "codex":
        root = Path(variable("CODEX_HOME") or home / ".codex")
        return [root / "sessions", root / "archived_sessions"]
    raise TurnstreamError(
        f"name the files to read, or - for standard input; only {' and '.join(LOG_FORMATS)} need no path"
    )


def find_files(paths: Iterable[Path], format: str, listener: ProblemListener) -> list[InputFile]:
    """Checks every path. Messages about logs leave out folders, whose names reveal projects."""
    is_log = format in LOG_FORMATS
    is_wanted = re.compile(rf"\.({_EXTENSIONS.get(format, _JSON)}){_ROTATED}$", re.IGNORECASE).search
    files = []
    for path in paths:
        if str(path) == "-":
            files.append(InputFile(path, "-"))
        elif path.is_dir():
            for one in sorted(_inside(path, is_log, listener)):
                with suppress(FileNotFoundError):  # an agent deletes its old logs, perhaps just now
                    if is_wanted(one.name):
                        files.append(_described(one, is_log, in_folder=True))
                    # An agent also saves its tools' output beside its logs.
                    elif (not is_log or ".jsonl" in one.name.lower()) and _may_hold_records(one):
                        listener.skip(_name(one, is_log), "unpack it, name it, or move it out of the folder")
        elif path.exists():
            files.append(_described(path, is_log, in_folder=False))
        else:
            raise TurnstreamError(f"cannot read {path}: no such file or folder")
    return files


def _inside(folder: Path, private: bool, listener: ProblemListener) -> Iterator[Path]:
    def refused(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            listener.skip("a folder of logs" if private else error.filename, str(error.strerror))

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refused, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # by way of a link
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(set(folders) - {".git"})
        yield from filter(Path.is_file, (Path(parent, name) for name in names if name[0] != "."))


def _may_hold_records(path: Path) -> bool:
    with suppress(PermissionError), path.open("rb") as file:
        return _MAY_HOLD_RECORDS.match(file.read(64)) is not None
    return True


def _described(path: Path, private: bool, in_folder: bool) -> InputFile:
    status = path.stat()
    return InputFile(path, _name(path, private), in_folder, status.st_size, status.st_mtime_ns // 1_000_000)


def _name(path: Path, private: bool) -> str:
    return path.name if private else str(path)
