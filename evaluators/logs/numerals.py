"""Numbers written as text, with either decimal mark and perhaps with grouped thousands.

One mark holds for a whole column. Any cell that only one mark can explain, such as 2,5 or 1,234.5,
settles it. A column with no such cell is refused if the two marks would read it differently.
"""

import re
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_OTHER = {".": ",", ",": "."}
_SPACES = " '\u2019\u00a0\u202f"  # these group thousands, whatever the decimal mark
_MINUS = "\u2212"


class BadNumeral(ValueError):
    """The cell at ``index`` cannot be read; ``problem`` continues a sentence about its value."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index, self.problem = index, problem


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either mark."""
    return any(re.match(_pattern(mark), cell.strip()) for mark in _OTHER)


def parse(text: Any, decimal: str | None, doubt_points: bool) -> Any:
    """Turn an Arrow column of trimmed strings into floats."""
    with suppress(pa.ArrowInvalid, BadNumeral):
        # Patterns are slow on a long column, so first try the mark that its opening rows show.
        opening = text[:1000]
        mark = decimal or _mark(opening, doubt_points)
        shown = decimal or not doubt_points or _first(opening, f"[{mark}]") is not None
        if shown and (mark == "." or not pc.any(pc.match_substring(text, ".")).as_py()):
            return _cast(text, mark)
    mark = decimal or _mark(text, doubt_points)
    if (index := _first(text, _pattern(mark), False)) is not None:
        if not is_number(text[index].as_py()):
            raise BadNumeral(index, "is not a number; correct it")
        said = "decimal= (--decimal) gives" if decimal else "other rows have"
        raise BadNumeral(index, f"does not fit the decimal mark {mark!r} that {said}; use one mark")
    if _first(text, f"[{_OTHER[mark]}{_SPACES}{_MINUS}]") is not None:
        text = pc.replace_substring_regex(text, f"[{_OTHER[mark]}{_SPACES}]", "")
        text = pc.replace_substring(text, _MINUS, "-")
    return _cast(text, mark)


def _cast(text: Any, mark: str) -> Any:
    return (text if mark == "." else pc.replace_substring(text, ",", ".")).cast(pa.float64())


def _mark(text: Any, doubt_points: bool) -> str:
    comma = _first(text, ",")
    if comma is None and not doubt_points:
        return "."
    for mark, other in _OTHER.items():
        if _first(text, rf"\d[{other}]\d{{3}}[.,]\d", only=_pattern(mark)) is not None:
            return mark  # both marks in one cell, or one of them twice
    either = f"^[-+{_MINUS}]?[1-9]\\d{{0,2}}[.,]\\d{{3}}$"
    doubtful = pc.match_substring_regex(text, either)
    plain = text.filter(pc.invert(doubtful))
    shown = (mark for mark in _OTHER if _first(plain, f"[{mark}]", only=_pattern(mark)) is not None)
    settled = next(shown, None)
    # Beside 2.5, the cell 1,234 may be grouped or may be a slip, so it is still in doubt.
    index = _first(text, f"[{_OTHER[settled]}]" if settled else "[.,]", only=either)
    if index is not None:
        raise BadNumeral(
            index,
            "is ambiguous, as its mark may be a decimal mark or may group thousands; give the "
            "decimal mark with decimal=',' or decimal='.' (--decimal)",
        )
    return settled or "."


def _pattern(mark: str) -> str:
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}([{_OTHER[mark]}{_SPACES}][0-9]{{3}})+)"
    return f"^[-+{_MINUS}]?({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"


def _first(text: Any, pattern: str, found: bool = True, only: str | None = None) -> int | None:
    """The first cell where ``pattern`` is ``found``, or not, among those that match ``only``."""
    matches = pc.match_substring_regex(text, pattern)
    if only is not None and pc.any(matches).as_py():
        matches = pc.and_(matches, pc.match_substring_regex(text, only))
    index: int = pc.index(matches, found).as_py()
    return None if index < 0 else index
