"""JSON records to checked values. An error names the field, and never repeats a value."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import Any, Generic, Literal, TypeVar, get_args

import msgspec
from msgspec import inspect

from turnstream.model.events import Event, Observation
from turnstream.model.limits import MAX_COUNT, MAX_LABELS, MAX_NAME_BYTES, MAX_RECORD_BYTES, Id
from turnstream.model.tool_call import ToolCall

T = TypeVar("T")

_PLAIN_BYTES = 16 << 10
_BACKSLASH = ord("\\")
_NUMBER = re.compile(r"[0-9]{1,32}(\.[0-9]{1,32})?([eE][+-]?[0-9]{1,3})?")
_SURROGATE = re.compile("[\ud800-\udfff]")
_EXACT_FLOATS = 2**53
_LATER_FIELDS: dict[str, type] = {
    "usage_at_least": dict,
    "provider": str,
    "price_context": dict,
    "billed_units": dict,
    "uncounted": bool,
}


class Unreadable(Exception):
    """A record that is `invalid` or `too_large`."""

    def __init__(
        self, detail: str, job_id: str | None = None, reason: Literal["invalid", "too_large"] = "invalid"
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.job_id = job_id
        self.reason = reason


class UnknownKind(Exception):
    """An event from a newer producer: skip it."""


class _Spelled:
    """A JSON number with a fraction or an exponent, kept as text so that no float rounds it."""

    def __init__(self, text: str) -> None:
        self.text = text


# Unlike msgspec it reads NaN and half a surrogate pair, which an unknown field is free to hold.
_any_json = json.JSONDecoder(parse_float=_Spelled, parse_constant=_Spelled)


class _Decoder(Generic[T]):
    def __init__(self, type: Any) -> None:
        self._type = type
        self._strict = msgspec.json.Decoder(type).decode
        members = get_args(type) or (type,)
        self._shapes = {member.__struct_config__.tag: inspect.type_info(member) for member in members}

    def decode(self, raw: bytes | None) -> T:
        """Raises `Unreadable` or `UnknownKind`, and nothing else, whatever the bytes."""
        if raw and _needs_no_more_checks(raw):
            try:
                return self._strict(raw)  # type: ignore[no-any-return]
            except (msgspec.DecodeError, RecursionError):
                pass
        return self._decode_leniently(raw)

    def _decode_leniently(self, raw: bytes | None) -> T:
        document = _parse(raw)
        kind = None if None in self._shapes else document.get("kind")
        try:
            if not (isinstance(kind, str) or None in self._shapes):
                raise ValueError("kind: expected a string")
            if kind not in self._shapes:
                raise UnknownKind
            known = _tidy(document, self._shapes[kind], "")
            return msgspec.convert({"kind": kind, **known}, self._type)  # type: ignore[no-any-return]
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at ")
            field = path.replace("`key` in ", "").strip("`$.") or "record"
            detail = f"{field}: {problem[0].lower()}{problem[1:]}"
        except ValueError as error:
            detail = str(error)
        raise Unreadable(detail, _job_id(document))


def _needs_no_more_checks(raw: bytes) -> bool:
    """In ASCII without escapes a character is a byte, so msgspec's own checks are the whole of it."""
    return len(raw) <= _PLAIN_BYTES and ((raw.isascii() and _BACKSLASH not in raw) or _is_short_text(raw))


def _is_short_text(raw: bytes) -> bool:
    """Whether it is UTF-8 and holds no string that could be over the limit in bytes."""
    try:
        raw.decode()
    except UnicodeDecodeError:
        return False
    return b'\\"' not in raw and max(map(len, raw.split(b'"'))) <= MAX_NAME_BYTES


def _parse(raw: bytes | None) -> dict[str, Any]:
    if not raw:
        raise Unreadable("record: expected a JSON object, got nothing")
    if len(raw) > MAX_RECORD_BYTES:
        raise Unreadable("record: expected at most 1 MiB", reason="too_large")
    try:
        document = _any_json.decode(raw.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise Unreadable(f"record: expected UTF-8 (byte {error.start})") from None
    except RecursionError:
        raise Unreadable("record: expected less nesting") from None
    except json.JSONDecodeError as error:
        raise Unreadable(f"record: expected JSON ({error.msg}: character {error.pos})") from None
    except ValueError:
        raise Unreadable("record: expected a shorter number") from None
    if not isinstance(document, dict):
        raise Unreadable("record: expected a JSON object")
    return document


def _tidy(value: Any, shape: inspect.Type, path: str) -> Any:
    """Keeps known fields, reads loosely spelled counts, and makes the checks that msgspec cannot."""
    if isinstance(shape, inspect.UnionType):  # always `X | None`
        if value is None:
            return None
        shape = shape.types[0]
    match shape, value:
        case inspect.IntType(), _:
            count = read_count(value)
            if count is None:
                raise ValueError(f"{path}: expected a whole number from 0 to 2^63-1")
            return count
        case _, str() if not value.isascii() and _SURROGATE.search(value):
            raise ValueError(f"{path}: expected whole characters, got half a surrogate pair")
        case inspect.StrType(max_length=int()), str() if len(value.encode()) > MAX_NAME_BYTES:
            raise ValueError(f"{path}: expected at most {MAX_NAME_BYTES} bytes")
        case inspect.LiteralType(values=choices), _ if value not in choices:
            raise ValueError(f"{path}: expected one of {', '.join(map(str, choices))}")
        case inspect.StructType(fields=fields), dict():
            if shape.cls is Observation:
                value = _without_foreign_fields(value)
            return {
                field.name: _tidy(value[field.name], field.type, f"{path}.{field.name}".lstrip("."))
                for field in fields
                if value.get(field.name) is not None
            }
        case inspect.DictType(key_type=name, value_type=item, max_length=most), dict():
            keeps_nulls = isinstance(item, inspect.UnionType)
            pairs = (pair for pair in value.items() if keeps_nulls or pair[1] is not None)
            # One pair past the limit is enough to refuse the event, and keeps its reject small.
            kept = islice(pairs, (most or MAX_LABELS) + 1)
            return {_tidy(key, name, path): _tidy(one, item, path) for key, one in kept}
        case _, _Spelled():
            return 0.5  # any float will do: msgspec names the type that was expected
    return value


def _without_foreign_fields(call: dict[str, Any]) -> dict[str, Any]:
    """A producer of version 0.1, which names no provider, was free to use the later fields' names."""
    if isinstance(call.get("provider"), str):
        return call
    return {name: value for name, value in call.items() if isinstance(value, _LATER_FIELDS.get(name, object))}


def read_count(value: object) -> int | None:
    """25, "25" and 25.0 as 25. None for what is no count, or is large enough for a float to have rounded."""
    if isinstance(value, _Spelled):
        value = value.text
    elif isinstance(value, float):
        value = repr(value)
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        number = Decimal(value)
        if value.isdigit() or (number < _EXACT_FLOATS and number == int(number)):
            value = int(number)
    return value if type(value) is int and 0 <= value <= MAX_COUNT else None


def _job_id(document: dict[str, Any]) -> str | None:
    with suppress(msgspec.ValidationError, UnicodeEncodeError):
        job_id: str = msgspec.convert(document.get("runtime_job_id"), Id)
        if len(job_id.encode()) <= MAX_NAME_BYTES:
            return job_id
    return None


decode_event = _Decoder[Event](Event).decode
decode_tool_call = _Decoder[ToolCall](ToolCall).decode
