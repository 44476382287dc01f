import json

import jsonschema
import pytest

from tests.support.events import observation, turn
from tools.write_json_schemas import FOLDER, documents


def test_the_json_schemas_equal_the_types():
    for path, text in documents().items():
        assert json.loads(path.read_text()) == json.loads(text), "run tools/write_json_schemas.py"


def test_the_event_schema_tells_good_events_from_bad():
    schema = json.loads((FOLDER / "event.schema.json").read_text())
    for event in turn("j"):
        jsonschema.validate(event, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(observation("j", "a", -1), schema)
