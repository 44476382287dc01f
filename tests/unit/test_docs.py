import json
import re
from pathlib import Path

import pytest

from tests.support.processes import run_cli
from turnstream.model.summary import TurnUsage

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def part_of(whole, like):
    if isinstance(like, dict):
        return {name: part_of(whole[name], like[name]) for name in like}
    return [part_of(*pair) for pair in zip(whole, like, strict=True)] if isinstance(like, list) else whole


def test_the_summary_pages_example_runs_and_every_field_is_explained():
    page = (ROOT / "docs/reference/summary.md").read_text()
    events, shown = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
    printed = json.loads(run_cli({}, "summarize", "-", input=events).stdout)
    assert part_of(printed, json.loads(shown)) == json.loads(shown)
    assert set(TurnUsage.__struct_fields__) <= set(re.findall(r"`(\w+)`", page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert page == PAGES[0] or f"({page.relative_to(ROOT)})" in PAGES[0].read_text(), "not in the README"
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]


def test_what_a_newcomer_reads_stays_short():
    pages = [page for page in PAGES if ROOT / "docs/reference" not in page.parents]
    assert sum(len(page.read_text().split()) for page in pages) < 10_000
