"""Numbers written as text, with a decimal point or a decimal comma.

One decimal mark holds for a whole column. Any cell that only one mark can explain, such as 2,5 or
1,234.5, settles it. A cell such as 1,234 is ambiguous until the column shows what its comma is for.
"""

import re
from typing import TypeAlias

import pandas as pd

from mcp_gym.aliases import Bools

Text: TypeAlias = "pd.Series[str]"

#: Under each decimal mark, the other one groups thousands.
_GROUP_MARK = {".": ",", ",": "."}
#: Spaces and apostrophes group thousands under either decimal mark.
_GROUP_SPACES = " '\u2019\u00a0\u202f"
_UNICODE_MINUS = "\u2212"


def _number_pattern(decimal: str) -> str:
    groups = f"(?:[{_GROUP_MARK[decimal]}][0-9]{{3}})+|(?:[{_GROUP_SPACES}][0-9]{{3}})+"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{groups}))"
    digits = f"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return f"^[-+{_UNICODE_MINUS}]?{digits}(?:[eE][-+]?[0-9]+)?$"


_NUMBER = {decimal: _number_pattern(decimal) for decimal in ".,"}


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return any(re.match(pattern, cell.strip()) for pattern in _NUMBER.values())


def needs_decimal_comma(cell: str) -> bool:
    """Whether a cell is a number under a decimal comma, and not under a point."""
    return bool(re.match(_NUMBER[","], cell)) and not re.match(_NUMBER["."], cell)


def contain(cells: Text, pattern: str) -> Bools:
    return cells.str.contains(pattern).to_numpy(bool)


def are_numbers(cells: Text, decimal: str) -> Bools:
    return contain(cells, _NUMBER[decimal])


def infer_decimal(cells: Text, points_may_group: bool) -> tuple[str, Bools]:
    """The decimal mark that the cells show, and which of them it leaves ambiguous."""
    with_point = are_numbers(cells, ".")
    with_comma = are_numbers(cells, ",")
    with_either = with_point & with_comma
    for decimal, with_this in ((".", with_point), (",", with_comma)):
        settling = with_this & ~with_either
        if settling.any():
            # Beside 2.5, the cell 1,234 may be grouped or a slip. Beside 1,234.5 it is grouped.
            grouped = contain(cells, f"[{_GROUP_MARK[decimal]}]")
            shows_grouping = (grouped & settling).any()
            return decimal, with_either & grouped & ~shows_grouping
    doubtful_marks = "[.,]" if points_may_group else ","
    return ".", with_either & contain(cells, doubtful_marks)


def to_floats(cells: Text, decimal: str) -> "pd.Series[float]":
    """The values of cells that all are numbers under this decimal mark."""
    ungrouped = cells.str.replace(f"[{_GROUP_MARK[decimal]}{_GROUP_SPACES}]", "", regex=True)
    plain = ungrouped.str.replace(_UNICODE_MINUS, "-").str.replace(",", ".")
    return plain.astype("float64[pyarrow]")
