"""Figures, their medians and their targets, as tables and as JSON."""

import json
import operator
import os
import platform
import statistics
import sys
from collections import defaultdict

import psutil
from rich import box
from rich.console import Console
from rich.table import Column, Table

_COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


class Report:
    def __init__(self, method):
        self.method = method
        self._runs = defaultdict(lambda: defaultdict(list))
        self._targets = []

    def add(self, case, figures):
        """One run's figures, by name."""
        for name, value in figures.items():
            self._runs[case][name].append(value)
        said = ", ".join(f"{name} {shown(value)}" for name, value in figures.items())
        print(f"{case}: {said}", file=sys.stderr, flush=True)

    def values(self, case, name):
        return self._runs.get(case, {}).get(name, [])

    def median(self, case, name):
        """None if it was not measured."""
        return statistics.median(values) if (values := self.values(case, name)) else None

    def ratio(self, case, other, name):
        ours, theirs = self.median(case, name), self.median(other, name)
        return None if ours is None or not theirs else ours / theirs

    def target(self, what, figure, comparison, bound):
        """Left out if the figure is None, as it is for a case that was not selected."""
        if figure is not None:
            met = _COMPARISONS[comparison](figure, bound)
            self._targets.append(
                {"what": what, "figure": figure, "target": f"{comparison} {shown(bound)}", "met": met}
            )

    @property
    def is_met(self):
        return all(target["met"] for target in self._targets)

    def show(self):
        names = list(dict.fromkeys(name for figures in self._runs.values() for name in figures))
        medians = Table("median", *(Column(name, justify="right") for name in names), box=box.SIMPLE_HEAD)
        for case in self._runs:
            medians.add_row(case, *(shown(self.median(case, name)) for name in names))
        targets = Table("", Column("figure", justify="right"), "target", "", box=box.SIMPLE_HEAD)
        for one in self._targets:
            targets.add_row(
                one["what"], shown(one["figure"]), one["target"], "met" if one["met"] else "MISSED"
            )
        console = Console(width=None if sys.stdout.isatty() else 170, markup=False, highlight=False)
        console.print(medians, *([targets] if self._targets else []), self.method)

    def save(self, path, options):
        machine = {
            "cores": os.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / 1e9),
            "system": platform.platform(),
            "python": platform.python_version(),
        }
        document = {
            "method": self.method,
            "options": options,
            "machine": machine,
            "medians": {
                case: {name: self.median(case, name) for name in runs} for case, runs in self._runs.items()
            },
            "runs": self._runs,
            "targets": self._targets,
        }
        path.write_text(json.dumps(document, indent=1) + "\n")


def shown(value):
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
