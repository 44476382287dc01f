"""Templates, and what every one of them is given."""

import re
from collections.abc import Sequence
from typing import Any

import jinja2
from aiohttp import web
from markupsafe import Markup, escape

from turnstream.explain import reasons
from turnstream.reports import turn_details, words
from turnstream.reports.query import GRAINS, key_text
from turnstream.web.serve import charts
from turnstream.web.serve.parameters import PAGE_ROWS
from turnstream.web.serve.view import View

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {
    "words": words,
    "charts": charts,
    "key_text": key_text,
    "figures_of_lines": turn_details.figures_of_lines,
    "hints": (),
    "GRAINS": GRAINS,
    "MAX_STEPS": turn_details.MAX_STEPS,
    "PAGE_ROWS": PAGE_ROWS,
    "WHY": reasons.WHY,
    "REMEDIES": reasons.REMEDIES,
}


def _with_code(text: str) -> Markup:
    """Our messages put commands between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


_TEMPLATES.filters |= {"key_text": key_text, "with_code": _with_code}


def render(
    request: web.Request, template: str, *, status: int = 200, label_names: Sequence[str] = (), **values: Any
) -> web.Response:
    text = _TEMPLATES.get_template(f"{template}.html").render(view=View(request, label_names), **values)
    return web.Response(
        body=text.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
    )
