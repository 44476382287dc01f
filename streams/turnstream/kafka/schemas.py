"""The Avro schemas that ship with the package."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from fastavro.schema import fingerprint, load_schema, parse_schema, to_parsing_canonical_form

FOLDER = Path(__file__).parents[1] / "schemas"


@dataclass(frozen=True)
class Schema:
    text: str
    parsed: Any
    fingerprint: bytes

    @classmethod
    def parse(cls, text: str) -> "Schema":
        parsed = parse_schema(json.loads(text))
        crc = fingerprint(to_parsing_canonical_form(parsed), "CRC-64-AVRO")
        return cls(text, parsed, bytes.fromhex(crc))


@cache
def packaged(name: Literal["TurnUsage", "JobEvent", "Revision"]) -> Schema:
    """The schema with the types that it names folded in, so that its text stands alone."""
    loaded: Any = load_schema(str(FOLDER / f"turnstream.{name}.avsc"))
    return Schema.parse(json.dumps(_without_private_keys(loaded), separators=(",", ":")))


def _without_private_keys(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _without_private_keys(value) for key, value in node.items() if not key.startswith("__")}
    return [_without_private_keys(item) for item in node] if isinstance(node, list) else node
