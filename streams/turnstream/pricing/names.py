"""Which of the price table's models a name stands for."""

import re
from collections.abc import Sequence
from typing import Any

from genai_prices import types

_HEAD = 4


class NameIndex:
    """Finds what trying each rule in turn would, but so that a made-up name costs little."""

    def __init__(self, rules: Sequence[types.MatchLogic]) -> None:
        self._none = len(rules)
        self._exact: dict[str, int] = {}
        self._inner: dict[str, list[tuple[str, int]]] = {}
        """Texts that a name may contain, by how they begin."""
        self._places: dict[str | None, int] = {}
        patterns: list[str] = []
        for place, rule in enumerate(rules):
            for clause in _alternatives(rule):
                if isinstance(clause, types.ClauseEquals):
                    self._exact.setdefault(clause.equals.lower(), place)
                elif isinstance(clause, types.ClauseContains):
                    text = clause.contains.lower()
                    self._inner.setdefault(text[:_HEAD], []).append((text, place))
                else:
                    self._places[mark := f"m{len(patterns)}"] = place
                    patterns.append(f"{_pattern(clause)}(?P<{mark}>)")
        self._match = re.compile("|".join(patterns) or "(?!)", re.DOTALL).match

    def first_match(self, name: str) -> int | None:
        first = self._exact.get(name, self._none)
        if found := self._match(name):
            first = min(first, self._places[found.lastgroup])
        for head in self._inner:
            if head in name:
                for text, place in self._inner[head]:
                    if place < first and text in name:
                        first = place
        return None if first == self._none else first


def _alternatives(clause: Any) -> list[Any]:
    if isinstance(clause, types.ClauseOr):
        return [inner for one in clause.or_ for inner in _alternatives(one)]
    return [clause]


def _pattern(clause: Any) -> str:
    """To be matched at the start of a name."""
    match clause:
        case types.ClauseEquals():
            return re.escape(clause.equals.lower()) + r"\Z"
        case types.ClauseStartsWith():
            return re.escape(clause.starts_with.lower())
        case types.ClauseEndsWith():
            return rf".*+(?<={re.escape(clause.ends_with.lower())})"
        case types.ClauseContains():
            return ".*" + re.escape(clause.contains.lower())
        case types.ClauseRegex(regex=regex):
            return regex[1:] if regex.startswith("^") and "|" not in regex else f".*?(?:{regex})"
        case types.ClauseOr():
            return f"(?:{'|'.join(map(_pattern, clause.or_))})"
    return "".join(f"(?={_pattern(one)})" for one in clause.and_)
