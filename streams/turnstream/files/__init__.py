"""Saved replies, traces and agents' logs, as events."""

from turnstream.files.replies import read_file

__all__ = ["read_file"]
