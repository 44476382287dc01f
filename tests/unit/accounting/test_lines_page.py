import json
import re
from pathlib import Path
from typing import get_args

from tests.unit.accounting.harness import summary_of
from tests.unit.test_docs import part_of
from turnstream.model.lines import Line, LineKind, Trait
from turnstream.model.revision import Revision

PAGE = (Path(__file__).parents[3] / "docs/reference/lines.md").read_text()


def test_its_example_gives_the_lines_that_it_shows():
    events, shown = re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL)
    summary = summary_of(*map(json.loads, events.splitlines()))
    assert part_of(summary, json.loads(shown)) == json.loads(shown)


def test_it_explains_every_field_kind_and_trait():
    names = {*Line.__struct_fields__, *Revision.__struct_fields__, *get_args(LineKind), *get_args(Trait)}
    assert names - set(re.findall(r"`(\w+)`", PAGE)) == {"other"}
