"""Which of the price table's models a name stands for."""

import re
from collections.abc import Sequence
from typing import Any

from genai_prices import types

_HEAD = 4
# What a name may have around a model's own, and still be that model: a path, a region and a vendor before it,
# and dates, versions and stages after it.
_BEFORE = re.compile(r"(?:.*/)?(?:(?:[a-z]{2}|apac|global|us-gov)\.)?(?:[a-z]+\.(?=[a-z]))?", re.DOTALL)
_AFTER = re.compile(
    r"(?:[-@:](?:20\d\d-?\d\d-?\d\d|\d\d-(?:20)?\d\d|\d{3,4}|v\d+(?:\.\d)?|\d+k|latest|default|preview|exp"
    r"|customtools|native-audio)|:\d+|\[1m\]|[-@:.])\Z"
)
_FINE_TUNE = re.compile(r"^ft:|\.ft-")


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


class ModelNames:
    """Those that are one model's own. The table's rule also matches `o4-mini-deep-research` to `o4-mini`."""

    def __init__(self, model: types.ModelInfo) -> None:
        patterns, texts = [], [model.id.lower()]
        for clause in _leaves(model.match):
            if isinstance(clause, types.ClauseRegex):
                patterns.append(clause.regex)
            else:
                texts += map(str.lower, vars(clause).values())
        self._whole_patterns = [re.compile(one) for one in patterns if one.endswith("$")]
        self._fine_tunes = tuple(filter(_FINE_TUNE.search, texts))
        self._cores = {*texts, *map(_core, texts)}

    def __contains__(self, name: str) -> bool:
        if name in self._cores or _core(name) in self._cores or name.startswith(self._fine_tunes):
            return True
        return any(pattern.search(name) for pattern in self._whole_patterns)


def _core(name: str) -> str:
    name = _BEFORE.sub("", name, count=1)
    while ending := _AFTER.search(name, max(len(name) - 16, 0)):
        name = name[: ending.start()]
    return name


def _leaves(clause: Any) -> list[Any]:
    if isinstance(clause, types.ClauseAnd):
        return [inner for one in clause.and_ for inner in _leaves(one)]
    found = _alternatives(clause)
    return found if found == [clause] else [inner for one in found for inner in _leaves(one)]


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
