"""Chooses the compiled modules or their source: all of them or none, since they call each other in C.

The built files lie in a folder of their own, where Python finds none by itself.
"""

import json
import os
import sys
from functools import cache
from hashlib import sha256
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parent
FOLDER = _PACKAGE / "_built" / EXTENSION_SUFFIXES[0].split(".")[1]
MANIFEST = FOLDER / "manifest.json"


def digest(text: bytes) -> str:
    return sha256(text).hexdigest()[:16]


def file_of(module: str) -> Path:
    return FOLDER / (module + EXTENSION_SUFFIXES[0])


def prefer() -> None:
    """From now on, imports take the compiled modules if they are fit for use and none is imported yet."""
    if _Finder not in sys.meta_path and sys.modules.keys().isdisjoint(_manifest()["modules"]):
        sys.meta_path.insert(0, _Finder)


@cache
def why_not() -> str | None:
    """Why the commands run in pure Python. None if they are compiled."""
    if os.environ.get("TURNSTREAM_BUILD", "").lower() == "pure":
        return "TURNSTREAM_BUILD is pure"
    if not _manifest()["modules"]:
        return "it was installed without a C compiler or Python's headers; add them and install it again"
    for name, built_from in _manifest()["sources"].items():
        if not (path := _PACKAGE / name).exists() or digest(path.read_bytes()) != built_from:
            return f"{name} has changed since it was compiled; run `make compile`"
    return None


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in _manifest()["modules"] and not why_not():
            return spec_from_file_location(name, file_of(name))
        return None


@cache
def _manifest() -> Any:
    return json.loads(MANIFEST.read_bytes()) if MANIFEST.exists() else {"modules": []}
