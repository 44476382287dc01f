"""The commands of the guide to the month's end, as they are written there."""

import json
import re
from pathlib import Path

import pytest

from tests.support.books import archiver, printed, send
from tests.support.cluster import Topics
from tests.support.processes import run_cli
from tests.support.summaries import summaries_of
from tests.unit.books.test_invoicing import GUIDE
from tests.unit.reconcile import reports
from tests.unit.reconcile.test_comparing import thousand_calls

DAYS = ("2026-12-02", "2026-12-03")


@pytest.mark.chaos
def test_the_month_closes_at_the_providers_price(environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("usage.csv").write_text(reports.console_tokens(DAYS, 1000))
    Path("costs.csv").write_text(reports.console_costs(dict.fromkeys(DAYS, "5.61")))
    Path("prices.toml").touch()
    environment |= {"TURNSTREAM_PRICES_FILE": "prices.toml", "TURNSTREAM_ARCHIVE_URL": "archive"}
    events = [event | {"labels": {"customer": "acme"}} for day in DAYS for event in thousand_calls(day)]
    send(Topics(environment).settings, "summaries", summaries_of(events))
    first, *others = map(str.split, re.findall(r"^\$ turnstream (.*)", GUIDE, re.MULTILINE))

    with archiver(tmp_path / "archiver", environment):
        differing = run_cli(environment, *first)
        assert differing.returncode == 1, differing.stderr
        Path("prices.toml").write_text(differing.stderr[differing.stderr.index("[[") :])
        for words in others:
            printed(environment, *words)

    statement = json.loads(Path("statement.json").read_text())
    assert statement["closed_at"]
    assert [
        (row["label.customer"], row["cost_at_least_nano_usd"], row["is_exact"]) for row in statement["rows"]
    ] == [("acme", 11_220_000_000, True)]

    assert run_cli(environment, "archive", "--erase", "label.customer:acme").stdout == "Erased 2 turns.\n"
    assert printed(environment, "statement", "2026-12") == []
