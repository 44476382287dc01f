"""A user's TOML file, whose mistakes are reported with their line and field."""

import re
import tomllib
from bisect import bisect_left
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from turnstream.errors import TurnstreamError

T = TypeVar("T")

FieldPath = tuple[str | int, ...]
"""Keys and list indexes from the top of the file, such as `("price", 2, "model")`."""

MAX_BYTES = 1 << 20

_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_MISSING_FIELD = re.compile(r"Object missing required field `(.*)`")


@dataclass(frozen=True)
class TomlFile:
    """Numbers with a fraction are `Decimal`, so that no float rounds an amount. They may be inf or nan."""

    path: Path
    text: str
    document: dict[str, Any]

    @classmethod
    def read(cls, path: Path, setting: str) -> Self:
        """`setting` is what named the file. Raises `TurnstreamError`."""
        try:
            with open(path, "rb") as file:
                raw = file.read(MAX_BYTES + 1)
            if len(raw) > MAX_BYTES:
                raise TurnstreamError(f"{setting}: {path}: expected at most 1 MiB")
            text = raw.decode("utf-8-sig")
            return cls(path, text, tomllib.loads(text, parse_float=Decimal))
        except OSError as error:
            raise TurnstreamError(f"{setting}: cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise TurnstreamError(f"{path}, line {line}: expected UTF-8; save the file as that") from None
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise TurnstreamError(f"{path}: expected TOML: {error}") from None

    def convert(self, type: type[T], at: FieldPath = ()) -> T:
        """The value `at` a path as a msgspec type. Raises `TurnstreamError`."""
        try:
            return msgspec.convert(_value_at(self.document, at), type)
        except msgspec.ValidationError as error:
            problem, _, where = str(error).partition(" - at `$")
        at += tuple(key or int(index) for key, index in _STEP.findall(where))
        if unknown := _UNKNOWN_FIELD.fullmatch(problem):
            raise self.error((*at, unknown[1]), "no such field")
        if missing := _MISSING_FIELD.fullmatch(problem):
            raise self.error((*at, missing[1]), "missing")
        raise self.error(at, problem[0].lower() + problem[1:])

    def error(self, at: FieldPath, problem: str) -> TurnstreamError:
        field = ".".join(step for step in at if isinstance(step, str))
        return TurnstreamError(f"{self.path}, line {self.line_of(at)}: {field}: {problem}")

    def line_of(self, at: FieldPath) -> int:
        """Where a field is set, or for one that is missing where its table begins."""
        while _value_at(self.document, at) is None:
            at = at[:-1]
        lines = [line + "\n" for line in self.text.split("\n")]

        # tomllib keeps no positions, so find the shortest beginning of the file that has the field.
        def is_set_by(line: int) -> bool:
            for end in range(line + 1, len(lines)):
                try:
                    return _value_at(tomllib.loads("".join(lines[:end])), at) is not None
                except tomllib.TOMLDecodeError:
                    continue  # cut inside a value of several lines
            return True

        return bisect_left(range(len(lines)), True, key=is_set_by) + 1


def _value_at(value: Any, path: FieldPath) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value
