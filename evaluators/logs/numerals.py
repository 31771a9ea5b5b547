"""Which decimal mark a column of numbers in text has.

One mark holds for a whole column. Any cell that only one mark can explain, such as 2,5 or 1,234.5,
settles it. A cell such as 1,234 is in doubt until the column shows what its mark is for.
"""

import re
from typing import TypeAlias

import pandas as pd

from mcp_gym.aliases import Bools

Text: TypeAlias = "pd.Series[str]"

_OTHER = {".": ",", ",": "."}
_SPACES = " '\u2019\u00a0\u202f"  # these group thousands, whatever the decimal mark
_MINUS = "\u2212"


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either mark."""
    return any(re.match(_pattern(mark), cell.strip()) for mark in _OTHER)


def shows_decimal_comma(cell: str) -> bool:
    return bool(re.match(_pattern(","), cell)) and not re.match(_pattern("."), cell)


def fits(text: Text, mark: str) -> Bools:
    """Which cells are numbers, if ``mark`` is the decimal mark."""
    return has(text, _pattern(mark))


def shown_mark(text: Text, doubt_points: bool) -> tuple[str, Bools]:
    """The decimal mark that the cells show, and the cells that it leaves in doubt."""
    point, comma = fits(text, "."), fits(text, ",")
    either = point & comma
    for mark, shows_mark in ((".", point & ~comma), (",", comma & ~point)):
        if shows_mark.any():
            # Beside 2.5, the cell 1,234 may be grouped or a slip. Beside 1,234.5 it is grouped.
            grouped = has(text, f"[{_OTHER[mark]}]")
            shows_groups = (grouped & shows_mark).any()
            return mark, either & grouped & ~shows_groups
    return ".", either & has(text, "[.,]" if doubt_points else ",")


def floats(text: Text, mark: str) -> "pd.Series[float]":
    """Cells that fit ``mark``, as numbers."""
    ungrouped = text.str.replace(f"[{_OTHER[mark]}{_SPACES}]", "", regex=True)
    plain = ungrouped.str.replace(_MINUS, "-").str.replace(",", ".")
    return plain.astype("float64[pyarrow]")


def has(text: Text, pattern: str) -> Bools:
    return text.str.contains(pattern).to_numpy(bool)


def _pattern(mark: str) -> str:
    groups = f"(?:[{_OTHER[mark]}][0-9]{{3}})+|(?:[{_SPACES}][0-9]{{3}})+"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{groups}))"
    return f"^[-+{_MINUS}]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?$"
