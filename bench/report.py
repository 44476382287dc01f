"""Figures, their medians and their targets, as tables and as JSON."""

import json
import operator
import os
import platform
import re
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import psutil
from rich import box
from rich.console import Console
from rich.table import Column, Table

_COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}
_LEAST_SHARE = 0.8
_PAGE = Path(__file__).parents[1] / "docs/reference/performance.md"


def _documented_figures():
    """From the rows `| target | figure | …` of the page's section that names the running benchmark."""
    command = f"-m bench.{Path(sys.argv[0]).stem}`"
    sections = (one for one in _PAGE.read_text().split("\n## ") if command in one)
    rows = re.findall(r"^\| (.+?) \| \**(\d[\d,.]*)", "".join(sections), re.MULTILINE)
    return {what: float(figure.replace(",", "")) for what, figure in rows}


def _share(figure, comparison, reference):
    """Below 1 if the figure is worse than the reference."""
    better, worse = (figure, reference) if comparison == "at least" else (reference, figure)
    return better / worse if worse > 0 else float("inf")


class Report:
    def __init__(self, method, documented=None):
        """`documented` has the figure that the docs give for each target."""
        self.method = method
        self._documented = _documented_figures() if documented is None else documented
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
        if figure is None:
            return
        met, documented = _COMPARISONS[comparison](figure, bound), self._documented.get(what)
        has_fallen = documented is not None and _share(figure, comparison, documented) < _LEAST_SHARE
        self._targets.append(
            {
                "what": what,
                "figure": figure,
                "documented": documented,
                "goal": f"{comparison} {shown(bound)}",
                "of_goal": _share(figure, comparison, bound) if figure > 0 and bound else None,
                "met": met,
                # A goal of 0 counts what must never happen, such as wrong outputs.
                "fails": not met and (has_fallen or not bound),
            }
        )

    @property
    def is_met(self):
        """No output was wrong, and no figure that is short of its goal is well below the documented one."""
        return not any(target["fails"] for target in self._targets)

    def show(self):
        names = list(dict.fromkeys(name for figures in self._runs.values() for name in figures))
        medians = Table("median", *(Column(name, justify="right") for name in names), box=box.SIMPLE_HEAD)
        for case in self._runs:
            medians.add_row(case, *(shown(self.median(case, name)) for name in names))
        numbers = (Column(name, justify="right") for name in ("figure", "documented", "goal", "of the goal"))
        targets = Table("", *numbers, "", box=box.SIMPLE_HEAD)
        for one in self._targets:
            verdict = "FAILS" if one["fails"] else "met" if one["met"] else "short"
            figures = shown(one["figure"]), shown(one["documented"]), one["goal"], shown(one["of_goal"])
            targets.add_row(one["what"], *figures, verdict)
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
