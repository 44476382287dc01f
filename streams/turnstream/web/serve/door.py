"""Replaced by `report_port`."""

from typing import Any

HOST = "127.0.0.1"
door_site: Any = None
