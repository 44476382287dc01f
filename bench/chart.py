"""Draws the figures that `python -m bench.engines --json FILE` wrote, as an SVG."""

import argparse
import json
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from bench.engines import OURS, P99
from bench.meter import EFFICIENCY, MEMORY, SPEED
from bench.report import shown

_PANELS = {
    SPEED: "Events per second (more is better)",
    EFFICIENCY: "Events per CPU-second (more is better)",
    MEMORY: "Peak memory, MB (less is better)",
    P99: "Outcome to summary, p99, ms (less is better)",
}
_PANEL_WIDTH, _LABEL_WIDTH, _BAR_WIDTH, _ROW_HEIGHT = 450, 175, 200, 24


def draw(medians):
    panel_height = _ROW_HEIGHT * (len(medians) + 2)
    size = f"0 0 {2 * _PANEL_WIDTH} {2 * panel_height}"
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=size, role="img")
    _add(svg, "title", "Turnstream and other engines on one load")
    _add(svg, "rect", width="100%", height="100%", fill="white")  # readable on a dark page too
    for number, (name, title) in enumerate(_PANELS.items()):
        place = f"translate({number % 2 * _PANEL_WIDTH} {number // 2 * panel_height})"
        panel = _add(svg, "g", transform=place, font_family="sans-serif", font_size=12, fill="#1f2328")
        _add(panel, "text", title, x=12, y=_ROW_HEIGHT, font_size=14, font_weight="bold")
        values = {engine: figures[name] for engine, figures in medians.items() if name in figures}
        for row, (engine, value) in enumerate(values.items(), 2):
            y, width = row * _ROW_HEIGHT, round(max(1, _BAR_WIDTH * value / max(values.values())), 1)
            colour = "#0969da" if engine.startswith(OURS.title) else "#9aa4ae"
            _add(panel, "text", engine, x=_LABEL_WIDTH - 8, y=y, text_anchor="end")
            _add(panel, "rect", x=_LABEL_WIDTH, y=y - 12, width=width, height=16, fill=colour)
            _add(panel, "text", shown(value), x=_LABEL_WIDTH + width + 6, y=y)
    indent(svg)
    return tostring(svg, encoding="unicode") + "\n"


def _add(parent, tag, text=None, **attributes):
    element = SubElement(parent, tag, {name.replace("_", "-"): str(one) for name, one in attributes.items()})
    element.text = text
    return element


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    options.chart.write_text(draw(json.loads(options.figures.read_text())["medians"]))
