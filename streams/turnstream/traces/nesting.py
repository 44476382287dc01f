"""A limit on nesting in JSON. Parsers have only that of Python's stack, which differs between versions."""

import re

MAX_NESTING = 200
TOO_DEEP = f"expected less nesting, at most {MAX_NESTING} levels"

_AS_ROUND = bytes.maketrans(b"[]{}", b"()()")
_UNSTRUCTURED = bytes(set(range(256)) - set(b'[]{}"'))
_STRING = rb'"[^"]*+"?'
# Strings and brackets down to the limit. A text that is cut short is the parser's to refuse.
_WITHIN_LIMIT = re.compile(
    rb"(?:\(" * MAX_NESTING + rb"(?:%b)*+" % _STRING + rb"(?:\)|\Z)|%b)*+" % _STRING * MAX_NESTING
)


def is_too_deep(text: bytes) -> bool:
    if len(text) <= MAX_NESTING:
        return False
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    outline = text.translate(_AS_ROUND, _UNSTRUCTURED).replace(b'""', b"")
    shallow = _WITHIN_LIMIT.match(outline)
    return shallow is not None and outline.startswith(b"(", shallow.end())
