"""Rewrites the JSON Schemas in schemas/ from the input types. A test fails while they differ."""

import json
from pathlib import Path

import msgspec

from turnstream.model.events import Event
from turnstream.model.tool_call import ToolCall

FOLDER = Path(__file__).parents[1] / "schemas"


def documents() -> dict[Path, str]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        FOLDER / f"{name}.schema.json": json.dumps(dialect | msgspec.json.schema(type), indent=2) + "\n"
        for name, type in (("event", Event), ("tool-call", ToolCall))
    }


if __name__ == "__main__":
    for path, text in documents().items():
        path.write_text(text)
