"""docs/reference/metrics.md is the catalogue, and `ops/` asks for nothing else."""

import re
from pathlib import Path

from prometheus_client.metrics import MetricWrapperBase

from turnstream import metrics

ROOT = Path(__file__).parents[3]


def catalogue():
    """Each metric's name, type, labels and meaning."""
    for collector in vars(metrics).values():
        if isinstance(collector, MetricWrapperBase | metrics.BulkHistogram):
            (family,) = collector.collect()
            name = family.name + ("_total" if family.type == "counter" else "")
            yield name, family.type, getattr(collector, "_labelnames", ()), family.documentation


def table():
    return [
        f"| `{name.removeprefix('turnstream_')}` | {kind} | {', '.join(f'`{one}`' for one in labels)} "
        f"| {meaning} |"
        for name, kind, labels, meaning in catalogue()
    ]


def test_the_page_lists_the_catalogue():
    page = (ROOT / "docs/reference/metrics.md").read_text()
    assert re.findall(r"^\| `\w+` \| (?:counter|gauge|histogram) .*$", page, re.MULTILINE) == table()


def test_alerts_dashboard_and_runbook_name_only_metrics_that_exist():
    files = [
        *(ROOT / "ops").rglob("*.*"),
        ROOT / "docs/reference/runbook.md",
        ROOT / "docs/reference/operations.md",
    ]
    named = {name for file in files for name in re.findall(r"turnstream_[a-z_]+", file.read_text())}
    assert len(named) > 20
    assert {name.removesuffix("_bucket") for name in named} <= {name for name, *_ in catalogue()}
