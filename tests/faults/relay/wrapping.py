"""Starting `wrapped_worker.py`, and reading what it noted."""

import sys
from pathlib import Path


def wrapped(folder, *options):
    return sys.executable, Path(__file__).with_name("wrapped_worker.py"), folder, *options


def request_times(folder):
    """On the monotonic clock, which processes share."""
    path = folder / "requests"
    return sorted(map(float, path.read_text().split("\n")[:-1])) if path.exists() else []
