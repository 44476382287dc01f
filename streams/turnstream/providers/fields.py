"""Reading single values out of other people's records, be they dicts or an SDK's objects."""

import re
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from functools import cache
from typing import Any, cast

from turnstream.model.decoding import read_count
from turnstream.model.limits import MAX_COUNT, MAX_NAME_BYTES

Fields = Mapping[str, Any]

NOTHING: Fields = {}

_SEQUENCES = (list, tuple)


class _Attributes:
    """The little of a mapping that the readers use, for an object with slots or properties."""

    def __init__(self, target: object) -> None:
        self._target = target

    def get(self, key: str, default: object = None) -> Any:
        return getattr(self._target, key, default)

    def __contains__(self, key: str) -> bool:
        return hasattr(self._target, key)

    def __iter__(self) -> Iterator[str]:
        names = getattr(self._target, "__dict__", None) or getattr(self._target, "__slots__", ())
        return (key for key in names if not key.startswith("_"))


def fields(value: Any) -> Fields:
    """A view of a record's members, without a copy. What is no record has none."""
    if type(value) is dict:
        return value
    if value is None:
        return NOTHING
    # Asking a pydantic model for a member that it lacks costs microseconds, so go to its dicts.
    extra = getattr(value, "__pydantic_extra__", NOTHING)
    if extra is not NOTHING:
        members: Fields = value.__dict__ | extra if extra else value.__dict__
        return members
    if isinstance(value, Mapping):
        return value
    if isinstance(value, str | bytes | int | float | list | tuple):
        return NOTHING
    return cast(Fields, _Attributes(value))


def items(value: object) -> Sequence[Any]:
    return value if isinstance(value, _SEQUENCES) else ()


def camel(record: Fields, key: str) -> Any:
    """A member that is camelCase on the wire and snake_case in its Python SDK."""
    value = record.get(key)
    return record.get(snake_case(key)) if value is None else value


@cache
def snake_case(key: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key)


def count(value: object, absent: int | None = None) -> int | None:
    """None for what is no count."""
    if value is None:
        return absent
    return value if type(value) is int and 0 <= value <= MAX_COUNT else read_count(value)


def total(*parts: int | None) -> int | None:
    """Unknown if any part is."""
    whole = 0
    for part in parts:
        if part is None:
            return None
        whole += part
    return whole if whole <= MAX_COUNT else None


def name(value: object) -> str | None:
    """Text that fits an event. Nothing else is turned into text, since that could be content."""
    if type(value) is not str:
        if value is None:
            return None
        if isinstance(value, Enum):
            return name(value.value if isinstance(value.value, str) else value.name)
        return name(str.__str__(value)) if isinstance(value, str) else None
    try:
        return value if 0 < len(value if value.isascii() else value.encode()) <= MAX_NAME_BYTES else None
    except UnicodeEncodeError:
        return None
